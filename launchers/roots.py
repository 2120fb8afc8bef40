"""The variables that make programs of every kind trust one more CA, beside all that they trusted before."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Arch, Alpine
    "/etc/pki/tls/certs/ca-bundle.crt",  # Fedora
    "/etc/ssl/ca-bundle.pem",  # SUSE
    "/etc/ssl/cert.pem",  # macOS
)


def variables(env: Mapping[str, str], trust: Callable[[Sequence[str]], str]) -> dict[str, str]:
    """`trust` bundles files with the CA. Only Node's variable adds to the default roots: the others replace them."""
    openssl = openssl_roots(env)
    own = partial(_named, env)
    return {
        "SSL_CERT_FILE": trust(openssl),  # OpenSSL, httpx, Go and Rust's native roots
        "REQUESTS_CA_BUNDLE": trust(own("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE") or [*openssl, *_default()]),
        "NODE_EXTRA_CA_CERTS": trust(own("NODE_EXTRA_CA_CERTS")),
        **{name: trust(own(name)) for name in ("CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "DENO_CERT") if own(name)},
    }


def openssl_roots(env: Mapping[str, str]) -> list[str]:
    """What a file in SSL_CERT_FILE has to hold. httpx would read SSL_CERT_DIR only if no file were named."""
    return _named(env, "SSL_CERT_FILE") or [*_default(), *_named(env, "SSL_CERT_DIR")]


def _default() -> list[str]:
    import certifi  # a launcher that needs no roots should not wait for this import

    return [*[file for file in SYSTEM_BUNDLES if Path(file).is_file()][:1], certifi.where()]


def _named(env: Mapping[str, str], *names: str) -> list[str]:
    """The files of the first of these variables that names any certificates. requests also takes a folder."""
    return next((files for name in names if (files := _certificates(env.get(name, "")))), [])


def _certificates(named: str) -> list[str]:
    path = Path(named)
    if named and path.is_dir():
        return sorted(map(str, path.glob("*.[0-9]")))  # OpenSSL's hashed names
    return [named] if path.is_file() else []
