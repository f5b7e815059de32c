"""Finds an image's signatures or attestations, in each of the places where cosign puts them.

Unlike `cosign verify` 3.0, it finds an old-layout signature beside another key's bundle, and a bundle under
`COSIGN_REPOSITORY`. And an attestation's bundle never passes for a signature here, as it does there.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable, Mapping
from contextlib import aclosing
from dataclasses import dataclass

from updater.model.errors import CheckError
from updater.net.http import MIB
from updater.net.memory import Reservation
from updater.registry.errors import UnreadableError
from updater.registry.manifest import MAX_DOCUMENT_BYTES, Descriptor, Manifest
from updater.registry.referrers import Referrer
from updater.registry.repository import Repository
from updater.trust.claims import RefusedError

_BUNDLE_TYPE = "application/vnd.dev.sigstore.bundle"
_OLD_SIGNATURE_TYPE = "application/vnd.dev.cosign.artifact.sig.v1+json"
_ENVELOPE_TYPE = "application/vnd.dsse.envelope.v1+json"
# The entries of the fallback index carry these in place of the bundle's type.
_GENERIC_TYPES = ("application/vnd.oci.empty.v1+json", "application/vnd.oci.image.config.v1+json")
_SIGNATURE = "dev.cosignproject.cosign/signature"
_MAX_SIGNATURES = 200
# Anything larger is an attestation, such as an SBOM.
_MAX_SIGNATURE_BYTES = MIB
_MAX_ATTESTATION_BYTES = 16 * MIB


@dataclass(frozen=True, slots=True)
class BundleSignature:
    """cosign 3: a Sigstore bundle, stored as a referrer. It holds a signature or an attestation."""

    content: bytes


@dataclass(frozen=True, slots=True)
class TagSignature:
    """cosign 2: a layer under the tag `sha256-<hex>.sig`, or of a referrer in cosign's `oci-1-1` mode."""

    payload: bytes
    signature: str
    annotations: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class TagAttestation:
    """cosign 2: a DSSE envelope in a layer under the tag `sha256-<hex>.att`."""

    envelope: bytes
    annotations: Mapping[str, str]


Signature = BundleSignature | TagSignature | TagAttestation
_Found = AsyncGenerator[Signature | CheckError | RefusedError, None]


async def signatures(
    repository: Repository,
    digest: str,
    reservation: Reservation,
    wants_type: Callable[[str], bool] | None = None,
) -> _Found:
    """Yields a digest's signatures lazily, and accounts for what it holds meanwhile in `reservation`.

    With `wants_type`, it yields what may be an attestation of such a predicate type instead.
    Errors are yielded, not raised, so later signatures are still tried.
    """
    search = _Search(repository, digest, reservation, wants_type)
    # Always read the fallback tag: a mirror may have copied it, or added the referrers API later.
    for layout in (
        search.in_referrers(repository.referrers),
        search.in_referrers(repository.referrers_by_tag),
        search.under_tag(),
    ):
        try:
            async with aclosing(layout):
                async for each in layout:
                    yield each
        except CheckError as error:
            yield _without_traceback(error)


async def attestation_references(repository: Repository, digest: str) -> Hashable:
    """A value that changes when the digest gets another attestation. It takes no download of one."""
    referrers = frozenset([*await repository.referrers(digest), *await repository.referrers_by_tag(digest)])
    return referrers, await repository.resolve(f"{digest.replace(':', '-')}.att")


@dataclass(slots=True)
class _Search:
    repository: Repository
    digest: str
    reservation: Reservation
    wants_type: Callable[[str], bool] | None
    yielded_bytes: int = 0
    """The size of the last signature, which the caller still holds while the next is fetched."""

    async def in_referrers(self, referrers_of: Callable[[str], Awaitable[tuple[Referrer, ...]]]) -> _Found:
        likely = [each.digest for each in await referrers_of(self.digest) if _may_be_a_signature(each)]
        if self.wants_type:
            # Repeated scans pile up, and cosign adds the newest to the end of the fallback index.
            likely.reverse()
        del likely[_MAX_SIGNATURES + 1 :]
        count = 0
        for reference in likely[:_MAX_SIGNATURES]:
            try:
                async with aclosing(self._in_manifest(reference)) as found:
                    async for each in found:
                        count += 1
                        if count > _MAX_SIGNATURES:
                            break
                        yield each
            except CheckError as error:
                yield _without_traceback(error)
            self._refuse_too_many(count)
        self._refuse_too_many(len(likely))

    def under_tag(self) -> _Found:
        suffix = "att" if self.wants_type else "sig"
        return self._in_manifest(f"{self.digest.replace(':', '-')}.{suffix}")

    async def _in_manifest(self, reference: str) -> _Found:
        manifest = await self.repository.manifest(reference) or Manifest()
        self.reservation.resize(manifest.memory + self.yielded_bytes)
        layers = [each for each in manifest.layers[::-1] if self._is_wanted(each)]
        for layer in layers[:_MAX_SIGNATURES]:
            if self.wants_type and layer.size > _MAX_ATTESTATION_BYTES:
                yield RefusedError(
                    f"an attestation is larger than the limit of {_MAX_ATTESTATION_BYTES // MIB} MiB"
                )
                continue
            try:
                content = await self._read(layer)
            except CheckError as error:
                yield _without_traceback(error)
                continue
            if content:
                self.yielded_bytes = len(content)
                self.reservation.resize(manifest.memory + self.yielded_bytes)
                yield self._signature_in(layer, content)
        self._refuse_too_many(len(layers))

    def _is_wanted(self, layer: Descriptor) -> bool:
        if not self.wants_type:
            return _is_bundle(layer) or _SIGNATURE in layer.annotations
        # The annotation is not signed, so it serves only to skip a large download, such as an SBOM.
        stated_type = layer.annotations.get("predicateType")
        if stated_type is not None and not self.wants_type(stated_type) and layer.size > _MAX_SIGNATURE_BYTES:
            return False
        return _is_bundle(layer) or layer.media_type == _ENVELOPE_TYPE

    async def _read(self, layer: Descriptor) -> bytes | None:
        """None if the layer is gone, or too large to be what we look for."""
        limit = _MAX_ATTESTATION_BYTES if self.wants_type else _MAX_SIGNATURE_BYTES
        if layer.size > limit:
            return None
        content = await self.repository.blob(layer.digest, max(limit, MAX_DOCUMENT_BYTES))
        return content if content and len(content) <= limit else None

    def _signature_in(self, layer: Descriptor, content: bytes) -> Signature:
        if _is_bundle(layer):
            return BundleSignature(content)
        if self.wants_type:
            return TagAttestation(content, layer.annotations)
        return TagSignature(content, layer.annotations[_SIGNATURE], layer.annotations)

    def _refuse_too_many(self, count: int) -> None:
        if count > _MAX_SIGNATURES:
            what = "attestations" if self.wants_type else "signatures"
            raise UnreadableError(
                f"an image in {self.repository.name} has more than the limit of {_MAX_SIGNATURES} {what}"
            )


def _is_bundle(layer: Descriptor) -> bool:
    return layer.media_type.startswith(_BUNDLE_TYPE)


def _may_be_a_signature(referrer: Referrer) -> bool:
    kind = referrer.artifact_type
    return not kind or kind.startswith((_BUNDLE_TYPE, _OLD_SIGNATURE_TYPE, *_GENERIC_TYPES))


def _without_traceback(error: CheckError) -> CheckError:
    """A traceback's frames would keep the answer in memory while the search goes on."""
    return type(error)(str(error))
