"""Verifies keyless signatures: a short-lived certificate for an identity, and a transparency log entry."""

import re
from collections.abc import Mapping
from pathlib import Path

from cryptography import x509
from sigstore.errors import Error as SigstoreError
from sigstore.errors import VerificationError
from sigstore.models import Bundle
from sigstore.verify.policy import AnyOf, OIDCIssuer, OIDCIssuerV2

from updater.model.errors import CheckError
from updater.model.patterns import Pattern
from updater.model.text import excerpt
from updater.net.http import json_object
from updater.trust.attestation import Attestation
from updater.trust.claims import RefusedError, read_in_toto, read_simple_signing
from updater.trust.layouts import BundleSignature, Signature, TagSignature
from updater.trust.rekor import MADE_WITH_A_KEY, as_bundle, verified_times
from updater.trust.roots import FileRoot, public_root
from updater.trust.signed import SignatureValidator, Verified

# The library has one error type for all of these, so they are told apart by their text.
_REMEDIES = {
    "no Timestamp Authorities": (
        "a signature has a signed timestamp, as cosign 3 adds, but the trustedRoot has no timestampAuthorities; "
        "add the signer's timestamp authority to that file"
    ),
    "not enough sources of verified time": (
        "a signature has no time that the trusted root vouches for; sign with a timestamp authority, "
        "and list it under the trustedRoot's timestampAuthorities"
    ),
    "Integrated time only supported": (
        "a signature has a log entry of a type that can't be verified here, such as the older intoto; "
        "sign again with a current cosign, which logs an attestation as dsse"
    ),
}


class _IdentityPolicy:
    """A sigstore verification policy that matches identities by regexp. The built-in one matches only exactly."""

    def __init__(self, issuer: str, identity: Pattern) -> None:
        self._issuer = issuer
        self._identity = identity

    def verify(self, cert: x509.Certificate) -> None:
        self.signer_name(cert)

    def signer_name(self, cert: x509.Certificate) -> str:
        try:
            AnyOf([OIDCIssuerV2(self._issuer), OIDCIssuer(self._issuer)]).verify(cert)
        except VerificationError:
            raise RefusedError(f"a signature's issuer is not {self._issuer}") from None
        names = cert.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        identities = [
            *names.get_values_for_type(x509.UniformResourceIdentifier),
            *names.get_values_for_type(x509.RFC822Name),
        ]
        for identity in self._identity.matches(identities):
            return f"keyless {identity} (issuer {self._issuer})"
        raise RefusedError(f"a signature is by another identity, {excerpt(', '.join(identities))}")


class KeylessValidator(SignatureValidator):
    """Verifies keyless signatures. Give either `identity` or `identity_regexp`, which must match in full."""

    def __init__(
        self,
        issuer: str,
        *,
        identity: str | None = None,
        identity_regexp: str | None = None,
        trusted_root: str | Path | None = None,
        annotations: Mapping[str, str] | None = None,
        signature_repository: str | None = None,
        attestation: Attestation | None = None,
    ) -> None:
        super().__init__(annotations, signature_repository, attestation)
        if not issuer or bool(identity) == bool(identity_regexp):
            raise ValueError("give an issuer, and either identity or identityRegexp")
        # The match runs on the event loop, inside sigstore's verifier, so it gets little time.
        pattern = Pattern(identity_regexp or re.escape(identity or ""), seconds=0.2)
        self._policy = _IdentityPolicy(issuer, pattern)
        self._root = FileRoot(trusted_root) if trusted_root else public_root()

    async def open(self, signature: Signature) -> Verified:
        verifier = await self._root.verifier()
        # The library checks the chain, the certificate's own log proof, the signer, and the log entry.
        try:
            bundle = _bundle_of(signature)
            if isinstance(signature, TagSignature):
                verifier.verify_artifact(signature.payload, bundle, self._policy)
                statement = read_simple_signing(signature.payload)
            else:
                statement = read_in_toto(*verifier.verify_dsse(bundle, self._policy))
            times = verified_times(verifier, bundle) if self._attestation else []
        except (RefusedError, CheckError):
            raise
        except SigstoreError as error:
            raise RefusedError(explain(error)) from None
        except Exception:  # noqa: BLE001 - no common error type, and a bad signature must not hide a valid one
            raise RefusedError("a signature is malformed") from None
        return Verified(self._policy.signer_name(bundle.signing_certificate), statement, times)


def _bundle_of(signature: Signature) -> Bundle:
    if not isinstance(signature, BundleSignature):
        return as_bundle(signature)
    refuse_unsupported(signature.content)
    return Bundle.from_json(signature.content)


def refuse_unsupported(bundle: bytes) -> None:
    material = json_object(bundle)["verificationMaterial"]
    if "publicKey" in material:
        raise RefusedError(MADE_WITH_A_KEY)
    kinds = [entry.get("kindVersion") for entry in material.get("tlogEntries", ())]
    if not kinds:
        raise RefusedError(
            "a signature has no transparency log entry, like the attestations of private GitHub repositories; "
            "sign with a key, or with a Sigstore that has a log"
        )
    if {"kind": "dsse", "version": "0.0.2"} in kinds:
        raise RefusedError(
            "a signature has a Rekor v2 entry of the withdrawn type dsse/0.0.2, as cosign 3.0 writes; "
            "sign again with cosign 3.1 or later, or with a Rekor v1 log"
        )


def explain(error: Exception) -> str:
    known = (remedy for text, remedy in _REMEDIES.items() if text in str(error))
    return next(known, f"a signature doesn't verify: {excerpt(str(error), 160)}")
