"""A certificate authority that lasts as long as one sandbox, and kubeconfigs signed by it."""

import base64
import ipaddress
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID


@dataclass(frozen=True)
class Identity:
    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)


def new_authority() -> Identity:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=True,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return _issue(None, "sandbox", (), [x509.BasicConstraints(ca=True, path_length=0), usage])


def new_server(authority: Identity) -> Identity:
    names = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("localhost")]
    return _issue(authority, "kube-apiserver", (), [x509.SubjectAlternativeName(names)])


def new_user(authority: Identity, name: str, groups: Sequence[str]) -> Identity:
    return _issue(authority, name, groups, [])


def kubeconfig(server: str, authority: Identity, user: Identity) -> str:
    def encoded(pem: bytes) -> str:
        return base64.b64encode(pem).decode()

    cluster = {"server": server, "certificate-authority-data": encoded(authority.certificate_pem)}
    login = {
        "client-certificate-data": encoded(user.certificate_pem),
        "client-key-data": encoded(user.key_pem),
    }
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": login}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
        "current-context": "sandbox",
    }
    return json.dumps(document, indent=2)


def _issue(
    authority: Identity | None,
    name: str,
    groups: Sequence[str],
    extensions: Sequence[x509.ExtensionType],
) -> Identity:
    key = ec.generate_private_key(ec.SECP256R1())
    # X.509 allows a name 64 characters. Kubernetes takes more, and service accounts need them.
    attributes = [x509.NameAttribute(NameOID.COMMON_NAME, name, _validate=False)]
    attributes += [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    subject = x509.Name(attributes)
    signer = authority.key if authority else key
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=authority.certificate.subject if authority else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(hours=1),
        not_valid_after=now + timedelta(days=365),
    )
    # Python 3.13 refuses a chain without key identifiers.
    identifiers = [
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ]
    for extension in [*extensions, *identifiers]:
        builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
    return Identity(key, builder.sign(signer, hashes.SHA256()))
