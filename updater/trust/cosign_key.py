"""Verifies cosign signatures and attestations that were made with a key pair."""

import hashlib
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from itertools import product

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key

from updater.net.http import json_object
from updater.trust.attestation import Attestation
from updater.trust.claims import RefusedError, read_in_toto, read_simple_signing
from updater.trust.layouts import Signature, TagAttestation, TagSignature
from updater.trust.signed import SignatureValidator, Verified

_CURVES = {"secp256r1", "secp384r1"}
# A signature doesn't name its hash. cosign uses SHA-384 under a P-384 key, and a KMS key may use any of these.
_HASHES = (hashes.SHA256(), hashes.SHA384(), hashes.SHA512())
_MAX_SIGNATURES_IN_ENVELOPE = 10
_MIN_RSA_BITS = 2048
_SUPPORTED = "use a P-256, P-384 or RSA key"


def read_key(pem: str) -> ec.EllipticCurvePublicKey | rsa.RSAPublicKey:
    if "PRIVATE KEY" in pem:
        raise ValueError("this is a private key; give the public one, such as cosign.pub")
    if pem.count("-----BEGIN") > 1:
        raise ValueError("this holds several keys; give each a validator of its own")
    try:
        key = load_pem_public_key(pem.encode())
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError(
            "this is not a PEM public key, which starts with -----BEGIN PUBLIC KEY-----"
        ) from None
    if isinstance(key, rsa.RSAPublicKey):
        if key.key_size < _MIN_RSA_BITS:
            raise ValueError(f"an RSA key of {key.key_size} bits is too weak; the least is {_MIN_RSA_BITS}")
        return key
    if isinstance(key, ec.EllipticCurvePublicKey):
        if key.curve.name in _CURVES:
            return key
        name = "P-521 (secp521r1)" if key.curve.name == "secp521r1" else key.curve.name
    else:
        name = type(key).__name__.removesuffix("PublicKey").lower()
    raise ValueError(f"{name} keys are not supported; {_SUPPORTED}")


class CosignValidator(SignatureValidator):
    """Verifies against a PEM public key. `name` appears next to the key's fingerprint in `verified_by`."""

    def __init__(
        self,
        key: str,
        *,
        name: str = "",
        annotations: Mapping[str, str] | None = None,
        signature_repository: str | None = None,
        attestation: Attestation | None = None,
    ) -> None:
        super().__init__(annotations, signature_repository, attestation)
        self._key = read_key(key)
        der = self._key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        fingerprint = f"sha256:{hashlib.sha256(der).hexdigest()[:16]}"
        self._signer = f"cosign key {name} ({fingerprint})" if name else f"cosign key {fingerprint}"

    async def open(self, signature: Signature) -> Verified:
        # No log entry or timestamp is verified here, so none is passed on as a time.
        if isinstance(signature, TagSignature):
            self._check([signature.signature], signature.payload)
            return Verified(self._signer, read_simple_signing(signature.payload))
        if isinstance(signature, TagAttestation):
            envelope = json_object(signature.envelope)
        else:
            envelope = json_object(signature.content)["dsseEnvelope"]
        kind, payload = envelope["payloadType"], b64decode(envelope.pop("payload"))
        signed = b"DSSEv1 %d %b %d %b" % (len(kind.encode()), kind.encode(), len(payload), payload)
        self._check([each["sig"] for each in envelope["signatures"][:_MAX_SIGNATURES_IN_ENVELOPE]], signed)
        # A large attestation needs the memory for parsing.
        del signed
        return Verified(self._signer, read_in_toto(kind, payload))

    def _check(self, signatures: list[str], signed: bytes) -> None:
        key = self._key
        for signature, algorithm in product(map(b64decode, signatures), _HASHES):
            with suppress(InvalidSignature):
                if isinstance(key, rsa.RSAPublicKey):
                    key.verify(signature, signed, padding.PKCS1v15(), algorithm)
                else:
                    key.verify(signature, signed, ec.ECDSA(algorithm))
                return
        raise RefusedError(f"a signature was not made with {self._signer}")
