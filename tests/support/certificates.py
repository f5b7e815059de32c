"""Certificate authorities made of nothing but keys."""

import ipaddress
import secrets
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

_USAGES = (
    "digital_signature",
    "content_commitment",
    "key_encipherment",
    "data_encipherment",
    "key_agreement",
    "key_cert_sign",
    "crl_sign",
    "encipher_only",
    "decipher_only",
)


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


def public_der(key):
    return key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


def public_pem(key):
    return key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def private_pem(key):
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def pem(certificate):
    return certificate.public_bytes(Encoding.PEM).decode()


def usage(*allowed):
    return x509.KeyUsage(**{each: each in allowed for each in _USAGES})


class Authority:
    """A `bare` one has neither key identifiers nor key usage, like those of old EKS and MicroK8s."""

    def __init__(self, *, bare=False):
        self.key, self._bare = new_key(), bare
        self.name = x509.Name.from_rfc4514_string(f"CN=Test CA {secrets.token_hex(4)}")
        draft = self.draft(self.key, self.name, datetime.now(UTC) - timedelta(days=30), timedelta(days=60))
        draft = draft.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        if not bare:
            draft = draft.add_extension(usage("key_cert_sign", "crl_sign"), critical=True)
        self.certificate = self.sign(draft)
        self.pem = pem(self.certificate)

    def draft(self, key, subject, start, life):
        draft = x509.CertificateBuilder(
            self.name, subject, key.public_key(), x509.random_serial_number(), start, start + life
        )
        if self._bare:
            return draft
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        own = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        return draft.add_extension(issuer, critical=False).add_extension(own, critical=False)

    def sign(self, draft):
        return draft.sign(self.key, SHA256())

    def server(self, directory, name="127.0.0.1"):
        """A server's TLS context. Its key and certificate lie in `server.pem`."""
        key, subject = new_key(), x509.Name.from_rfc4514_string("CN=server")
        known_as = x509.IPAddress(ipaddress.ip_address(name)) if name[0].isdigit() else x509.DNSName(name)
        draft = self.draft(key, subject, datetime.now(UTC) - timedelta(days=1), timedelta(days=2))
        certificate = self.sign(draft.add_extension(x509.SubjectAlternativeName([known_as]), critical=False))
        (directory / "server.pem").write_text(private_pem(key) + pem(certificate))
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(directory / "server.pem")
        return context
