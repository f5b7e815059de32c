"""Finds an image's SBOM and its latest scan, among the attestations that a signer of the policy has made."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from updater.image_diff.predicates import SBOM_TYPES, SCAN_TYPES, Packages, Scan, read_packages, read_scan
from updater.model.errors import CheckError
from updater.registry.repository import Repository
from updater.trust.claims import MALFORMED, RefusedError, Statement, require
from updater.trust.layouts import Signature, signatures
from updater.trust.signed import SignatureValidator


@dataclass(slots=True)
class Attested:
    sboms: dict[str, Packages] = field(default_factory=dict)
    """By predicate type."""
    scan: Scan | None = None

    def __bool__(self) -> bool:
        return bool(self.sboms or self.scan)

    def add(self, statement: Statement) -> None:
        kind = next((each for each in SBOM_TYPES if statement.predicate_type.startswith(each)), None)
        if kind and kind not in self.sboms:
            self.sboms[kind] = read_packages(statement.predicate)
        elif statement.predicate_type.startswith(SCAN_TYPES):
            new, old = read_scan(statement.predicate), self.scan
            if old is None or (new.finished and (not old.finished or new.finished > old.finished)):
                self.scan = new


def is_wanted(predicate_type: str) -> bool:
    return predicate_type.startswith((*SBOM_TYPES, *SCAN_TYPES))


async def read_attested(
    attested: Attested, repository: Repository, digest: str, signers: Sequence[SignatureValidator]
) -> None:
    """Adds to `attested`, or raises CheckError. A signer's own conditions are only for trusting the image."""
    async with (
        repository.reserve_memory() as reservation,
        contextlib.aclosing(signatures(repository, digest, reservation, is_wanted)) as found,
    ):
        async for each in found:
            if isinstance(each, CheckError):
                raise each
            if not isinstance(each, RefusedError):
                await _add_if_signed(attested, each, digest, signers)


async def _add_if_signed(
    attested: Attested, signature: Signature, digest: str, signers: Sequence[SignatureValidator]
) -> None:
    for signer in signers:
        with contextlib.suppress(RefusedError, *MALFORMED):
            statement = (await signer.open(signature)).statement
            require(statement.claims, digest, {})
            attested.add(statement)
            return
