"""The operator's certificate for the proxy's own port."""

import logging
import math
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from OpenSSL import SSL

from bili_mitm.errors import ConfigError

logger = logging.getLogger(__name__)

TIME = "%Y-%m-%d %H:%M UTC"
RETRY_SECONDS = 10  # a new certificate may be not yet valid, by this machine's clock
CIPHERS = b"ECDHE+AESGCM:ECDHE+CHACHA20"  # for TLS 1.2: forward secrecy, and no CBC


@dataclass(frozen=True, repr=False)
class KeyPair:
    """A certificate chain and its key, as they were read from these files."""

    cert_file: Path
    key_file: Path
    cert_pem: bytes
    key_pem: bytes

    @classmethod
    def read(cls, cert_file: Path, key_file: Path) -> "KeyPair":
        """Raises ConfigError unless they can be served now."""
        pair = cls(cert_file, key_file, _read("certificate", cert_file), _read("key", key_file))
        pair.context()
        leaf, now = pair.chain()[0], datetime.now(UTC)
        if now > leaf.not_valid_after_utc:
            raise ConfigError(f"the TLS certificate {cert_file} expired on {leaf.not_valid_after_utc:{TIME}}.")
        if now < leaf.not_valid_before_utc:
            raise ConfigError(f"the TLS certificate {cert_file} is not valid until {leaf.not_valid_before_utc:{TIME}}.")
        return pair

    def chain(self) -> list[x509.Certificate]:
        try:
            return x509.load_pem_x509_certificates(self.cert_pem)
        except (ValueError, x509.InvalidVersion):
            raise ConfigError(f"{self.cert_file} holds no TLS certificate in PEM format.") from None

    def context(self) -> SSL.Context:
        leaf, *issuers = self.chain()
        try:
            key = load_pem_private_key(self.key_pem, password=None)
        except TypeError:
            raise ConfigError(
                f"the TLS key {self.key_file} is encrypted, and a service cannot ask for a passphrase. "
                "`openssl pkey -in OLD -out NEW` removes it."
            ) from None
        except (ValueError, UnsupportedAlgorithm):
            hint = "--tls-key or gateway.keyFile names the key's file."
            raise ConfigError(f"{self.key_file} holds no private key in PEM format. {hint}") from None
        if key.public_key() != leaf.public_key():
            raise ConfigError(f"the TLS key {self.key_file} does not match the first certificate in {self.cert_file}.")
        context = SSL.Context(SSL.TLS_SERVER_METHOD)
        context.set_min_proto_version(SSL.TLS1_2_VERSION)
        context.set_cipher_list(CIPHERS)
        context.set_options(SSL.OP_NO_RENEGOTIATION)
        context.set_alpn_select_callback(_choose_protocol)  # type: ignore[arg-type]
        try:
            context.use_certificate(leaf)
            context.use_privatekey(key)  # type: ignore[arg-type]
            for issuer in issuers:
                context.add_extra_chain_cert(issuer)
        except (SSL.Error, TypeError) as error:  # such as a key that is too short
            raise ConfigError(f"the TLS certificate {self.cert_file} cannot be used: {error}.") from None
        return context


class Certificate:
    """Follows the files, so that a renewal needs no restart. Open connections keep the certificate that they had."""

    def __init__(self, pair: KeyPair) -> None:
        self._stamp: object = None
        self._problem, self._retry_at = "", math.inf
        self._use(pair)

    def context(self) -> SSL.Context:
        """While the files are missing, half written or out of step, the last good pair serves on."""
        files = self._pair.cert_file, self._pair.key_file
        if (stamp := [_stamp(file) for file in files]) != self._stamp or time.monotonic() > self._retry_at:
            self._stamp, self._retry_at = stamp, math.inf
            try:
                pair = KeyPair.read(*files)
            except ConfigError as error:
                if str(error) != self._problem:
                    logger.warning("Keeping the TLS certificate that is in use, since %s", error)
                self._problem, self._retry_at = str(error), time.monotonic() + RETRY_SECONDS
            else:
                self._problem = ""
                if pair != self._pair:
                    self._use(pair)
                    logger.info("Using the new TLS certificate, which expires on %s", f"{self.expires:{TIME}}")
        return self._context

    def _use(self, pair: KeyPair) -> None:
        self._pair, self._context, self.expires = pair, pair.context(), pair.chain()[0].not_valid_after_utc


def _read(what: str, file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read the TLS {what} {file}: {error.strerror}.") from None


def _stamp(file: Path) -> tuple[int, ...] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def _choose_protocol(_: SSL.Connection, offers: list[bytes]) -> object:
    """Never HTTP/2, in which a request for the proxy itself looks just like one that it is to forward."""
    return b"http/1.1" if b"http/1.1" in offers else SSL.NO_OVERLAPPING_PROTOCOLS
