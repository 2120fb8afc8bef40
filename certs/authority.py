"""The CAs on disk: one for each list of hosts, made when there is none that works."""

import fcntl
import ssl
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from certs.files import fingerprint, joined, write_private

if TYPE_CHECKING:
    from certs.signing import Facts

# A CA is replaced this long before it expires, so that it does not run out under a running agent.
RENEWAL_SECONDS = 30 * 86400


@dataclass(frozen=True)
class Authority:
    folder: Path

    @property
    def cert_file(self) -> Path:
        return self.folder / "cert.pem"

    @property
    def key_file(self) -> Path:
        return self.folder / "key.pem"

    @property
    def stores_file(self) -> Path:
        """The titles of the stores that it was last seen in, if any. Starting a proxy cannot wait to ask them."""
        return self.folder / "stores"

    def is_sound(self, margin: float = RENEWAL_SECONDS) -> bool:
        """Both files load, belong together and are in date. `ssl` can tell without the slow import of cryptography."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.cert_file, self.key_file, password="")
            context.load_verify_locations(self.cert_file)
            (cert,) = context.get_ca_certs()
        except (OSError, ValueError):
            return False
        start, end = (ssl.cert_time_to_seconds(str(cert[edge])) for edge in ("notBefore", "notAfter"))
        return start <= time.time() < end - margin

    def facts(self) -> "Facts":
        """Raises OSError or ValueError if the certificate is damaged."""
        from certs.signing import facts_of

        return facts_of(self.cert_file.read_bytes())

    def others(self) -> list["Authority"]:
        """The CAs of other lists of hosts, and the retired ones. Newest first."""
        files = sorted(self.folder.parent.glob("ca-*/cert.pem"), key=lambda file: file.stat().st_mtime, reverse=True)
        return [Authority(file.parent) for file in files if file.parent != self.folder]

    def stamp(self) -> object:
        """Changes when it is replaced, or when another CA is installed."""
        return self.cert_file.read_bytes(), sorted(self.folder.parent.glob(f"ca-*/{self.stores_file.name}"))

    def sponsor(self) -> "Authority | None":
        """The other CA that programs most likely trust. It vouches for this one, so a new host breaks no old one."""
        sound = [other for other in self.others() if other.is_sound()]
        return max(sound, key=lambda other: other.stores_file.exists(), default=None)


def locate(folder: Path, hosts: Sequence[str]) -> Authority:
    """Each list of hosts has its own CA. This one may not exist yet."""
    if not hosts:
        raise ValueError("a CA with no permitted host would be unconstrained")
    return Authority(folder / f"ca-{fingerprint(' '.join(_names(hosts)).encode())}")


def ensure_ca(folder: Path, hosts: Sequence[str]) -> Authority:
    """The CA that can sign for `hosts` and names under them, and for nothing else."""
    authority = locate(folder, hosts)
    with _locked(folder):
        if not authority.is_sound():
            _replace(authority, _names(hosts))
    return authority


def ensure_shared_ca(folder: Path, hosts: Sequence[str]) -> Authority:
    """The CA in this very folder, which may be read-only once it has one. Whatever is there is left as it is."""
    from certs.signing import new_ca

    authority = Authority(folder)
    if not authority.cert_file.exists():
        with _locked(folder):
            if not authority.cert_file.exists() and not authority.key_file.exists():
                cert, key = new_ca(_names(hosts))
                write_private(authority.key_file, key)
                write_private(authority.cert_file, cert)
    return authority


def rotate(folder: Path, in_use: Iterable[Authority], bundles: Iterable[Path]) -> None:
    """Deletes every key in the folder, makes these CAs anew, and swaps them into the bundles that hold an old one."""
    with _locked(folder):
        hosts = {authority: authority.facts().hosts for authority in in_use}
        old = [file.read_bytes() for file in folder.glob("ca-*/cert.pem")]
        for key_file in list(folder.glob("ca-*/key.pem")):
            _retire(Authority(key_file.parent))
        for authority, names in hosts.items():
            _replace(authority, names)
        for bundle in bundles:
            rest = held = bundle.read_bytes()
            for cert in old:
                rest = rest.replace(cert, b"")
            if rest != held:
                write_private(bundle, joined(authority.cert_file for authority in hosts) + rest)


def _names(hosts: Sequence[str]) -> list[str]:
    return sorted({host.lower() for host in hosts})


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / ".lock").touch(mode=0o600)
    with (folder / ".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _replace(authority: Authority, hosts: Sequence[str]) -> None:
    from certs.signing import new_ca

    cert, key = new_ca(hosts)
    if authority.folder.exists():
        _retire(authority)
    write_private(authority.key_file, key)
    write_private(authority.cert_file, cert)


def _retire(authority: Authority) -> None:
    """The certificate is kept, to know it by in a trust store."""
    authority.key_file.unlink(missing_ok=True)
    authority.folder.rename(f"{authority.folder}.retired-{time.time_ns()}")
