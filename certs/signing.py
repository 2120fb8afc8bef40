"""Makes and reads certificates. The only module here that imports cryptography."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_network
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

CA_LIFETIME = timedelta(days=3650)
LEAF_LIFETIME = timedelta(days=30)
CLOCK_SKEW = timedelta(days=1)


def new_ca(hosts: Sequence[str], lifetime: timedelta = CA_LIFETIME) -> tuple[bytes, bytes]:
    """A certificate and its key, as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    # Verifiers look an issuer up by name, so two of these CAs in one bundle must not share theirs.
    label = x509.SubjectKeyIdentifier.from_public_key(key.public_key()).digest.hex()[:8]
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"bili local CA {label}")])
    constraints = x509.NameConstraints(
        permitted_subtrees=[x509.DNSName(host) for host in hosts],
        # RFC 5280, 4.2.1.10: a kind of name that the constraints do not mention is unrestricted.
        excluded_subtrees=[x509.IPAddress(ip_network(everything)) for everything in ("0.0.0.0/0", "::/0")],
    )
    cert = (
        _draft(name, key.public_key(), lifetime, is_ca=True)
        .issuer_name(name)
        .add_extension(constraints, critical=True)
        .sign(key, hashes.SHA256())
    )
    return cert.public_bytes(Encoding.PEM), key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


class Facts(NamedTuple):
    name: str
    sha256: str
    expires: datetime
    hosts: tuple[str, ...]

    def lacks(self, hosts: Sequence[str]) -> list[str]:
        """Those that it cannot sign for. A name constraint takes in the names under it."""
        return [host for host in hosts if not any(f".{host}".endswith(f".{own}") for own in self.hosts)]


def facts_of(cert_pem: bytes) -> Facts:
    cert = x509.load_pem_x509_certificate(cert_pem)
    try:
        permitted = cert.extensions.get_extension_for_class(x509.NameConstraints).value.permitted_subtrees or ()
    except x509.ExtensionNotFound as error:
        raise ValueError("the CA is not limited to any hosts") from error
    return Facts(
        cert.subject.rfc4514_string().removeprefix("CN="),
        cert.fingerprint(hashes.SHA256()).hex(":").upper(),
        cert.not_valid_after_utc,
        tuple(host.value for host in permitted),
    )


def root_name(cert_pem: bytes) -> str | None:
    """None unless it can be read and is its own issuer."""
    try:
        cert = x509.load_pem_x509_certificate(cert_pem)
        return cert.subject.rfc4514_string() if cert.subject == cert.issuer else None
    except (ValueError, x509.InvalidVersion):
        return None


class Signer:
    """Issues server certificates. It holds the CA in memory, so it outlives a change to the files."""

    def __init__(self, cert_pem: bytes, key_pem: bytes) -> None:
        key = load_pem_private_key(key_pem, password=None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("the CA's key is not an elliptic-curve key")
        self._key = key
        self._issuer = x509.load_pem_x509_certificate(cert_pem).subject

    def issue(self, name: x509.GeneralName) -> tuple[x509.Certificate, ec.EllipticCurvePrivateKey]:
        key = ec.generate_private_key(ec.SECP256R1())
        # No common name: it is limited to 64 characters, and some verifiers hold it against the name constraints.
        subject = x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, "bili")])
        draft = _draft(subject, key.public_key(), LEAF_LIFETIME, is_ca=False)
        return self._sign(draft.add_extension(x509.SubjectAlternativeName([name]), critical=False)), key

    def vouch_for(self, other: "Signer") -> x509.Certificate:
        """Whoever trusts this CA then accepts the other's certificates, for this CA's hosts alone."""
        return self._sign(_draft(other._issuer, other._key.public_key(), CA_LIFETIME, is_ca=True))

    def _sign(self, draft: x509.CertificateBuilder) -> x509.Certificate:
        identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            draft.issuer_name(self._issuer).add_extension(identifier, critical=False).sign(self._key, hashes.SHA256())
        )


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePublicKey, lifetime: timedelta, *, is_ca: bool
) -> x509.CertificateBuilder:
    """What OpenSSL's strict mode, the default since Python 3.13, asks of every certificate."""
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=not is_ca,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=1 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )
