"""Making and reading key pairs and their authorities."""

import ipaddress
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

Authorities = frozenset[x509.Certificate]

_PEM = serialization.Encoding.PEM
_CLOCK_SKEW = timedelta(hours=1)


@dataclass(frozen=True, slots=True)
class KeyPair:
    chain: bytes
    key: bytes

    @classmethod
    def read(cls, chain: bytes, key: bytes) -> "KeyPair | None":
        """None unless this is a certificate and its key."""
        try:
            public = serialization.load_pem_private_key(key, None).public_key()
            return cls(chain, key) if public == x509.load_pem_x509_certificate(chain).public_key() else None
        except (ValueError, TypeError, UnsupportedAlgorithm):
            return None

    @property
    def certificate(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.chain)

    @property
    def expiry(self) -> datetime:
        return self.certificate.not_valid_after_utc

    def covers(self, hosts: Collection[str]) -> bool:
        lists = (extension.value for extension in self.certificate.extensions)
        names = {name for value in lists if isinstance(value, x509.SubjectAlternativeName) for name in value}
        return names.issuperset(map(_general_name, hosts))

    def is_from(self, authorities: Authorities) -> bool:
        for authority in authorities:
            try:
                self.certificate.verify_directly_issued_by(authority)
            except (ValueError, TypeError, InvalidSignature):
                continue
            return True
        return False


def issue(hosts: Collection[str], now: datetime, lifetime: timedelta) -> tuple[KeyPair, x509.Certificate]:
    """A key pair, and a new authority that signs nothing else: its own key is thrown away."""
    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer = _name(f"muster-ca-{x509.random_serial_number():x}"[:26])

    def sign(
        subject: x509.Name, of: ec.EllipticCurvePrivateKey, *extensions: tuple[x509.ExtensionType, bool]
    ) -> x509.Certificate:
        serial, public = x509.random_serial_number(), of.public_key()
        builder = x509.CertificateBuilder(issuer, subject, public, serial, now - _CLOCK_SKEW, now + lifetime)
        for extension, critical in (
            (x509.SubjectKeyIdentifier.from_public_key(public), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False),
            *extensions,
        ):
            builder = builder.add_extension(extension, critical)
        return builder.sign(signer, hashes.SHA256())

    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    authority = sign(issuer, signer, (x509.BasicConstraints(True, 0), True), (signs_certificates, True))
    certificate = sign(
        _name("muster-webhooks"),
        key,
        (x509.SubjectAlternativeName(map(_general_name, sorted(hosts))), False),
        (x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False),
    )
    secret = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return KeyPair(certificate.public_bytes(_PEM), secret), authority


def read_authorities(pem: bytes) -> Authorities:
    try:
        return frozenset(x509.load_pem_x509_certificates(pem))
    except ValueError:
        return frozenset()


def bundle(authorities: Iterable[x509.Certificate]) -> bytes:
    return b"".join(sorted(authority.public_bytes(_PEM) for authority in authorities))


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
