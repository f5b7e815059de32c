"""The steps that key and keyless verification share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime

from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.registry.errors import outage_first
from updater.registry.repository import Repositories, Repository
from updater.trust.attestation import Attestation, ConditionError, PlainSignatureError
from updater.trust.claims import MALFORMED, SIGNATURE_TYPE, RefusedError, Statement, require
from updater.trust.layouts import Signature, signatures
from updater.trust.validator import AllValidator, Validator, Verdict

_MAX_REASONS = 3


@dataclass(frozen=True, slots=True)
class Verified:
    signer: str
    statement: Statement
    times: Sequence[datetime] = ()
    """When it was signed, according to the log entries and timestamps that were verified."""


class SignatureValidator(ABC):
    """Accepts a plain signature, or with `attestation` only such an attestation."""

    def __init__(
        self,
        annotations: Mapping[str, str] | None,
        signature_repository: str | None,
        attestation: Attestation | None = None,
    ) -> None:
        self._annotations = dict(annotations or {})
        self.signature_repository = signature_repository
        self._attestation = attestation

    @abstractmethod
    async def open(self, signature: Signature) -> Verified:
        """Verifies a signature cryptographically and reads what it says. Raises RefusedError."""

    async def verify(self, image: ImageRef, repositories: Repositories) -> Verdict:
        repository = await repositories(self.signature_repository or image.repository)
        # Kept until the next poll only, which bounds how long an acceptance outlives `maxAge`.
        return await repository.cached((self, image), lambda: self._verify(image, repository))

    async def _signer_of(self, signature: Signature, image: ImageRef) -> str:
        """Checks that the trusted signer made it, about this digest, and that it says what is required."""
        verified = await self.open(signature)
        statement, attestation = verified.statement, self._attestation
        if attestation:
            attestation.require_type(statement)
        elif statement.predicate_type != SIGNATURE_TYPE:
            raise RefusedError("an attestation is not a signature")
        wanted = {key: value.replace("{tag}", image.tag or "") for key, value in self._annotations.items()}
        require(statement.claims, image.digest or "", wanted)
        if not attestation:
            return verified.signer
        attestation.require_conditions(statement.predicate, verified.times, image.tag)
        return f"{verified.signer}, attesting {attestation.type}"

    async def _verify(self, image: ImageRef, repository: Repository) -> Verdict:
        wants_type = self._attestation.type.__eq__ if self._attestation else None
        refusals: list[str] = []
        failed_conditions: list[str] = []
        failures: list[CheckError] = []
        async with (
            repository.reserve_memory() as reservation,
            aclosing(signatures(repository, image.digest or "", reservation, wants_type)) as found,
        ):
            async for signature in found:
                if isinstance(signature, CheckError):
                    failures.append(signature)
                    continue
                if isinstance(signature, RefusedError):
                    refusals.append(str(signature))
                    continue
                try:
                    signer = await self._signer_of(signature, image)
                except PlainSignatureError:
                    # It is no failed attestation, so it doesn't explain why there is none.
                    continue
                except ConditionError as refusal:
                    failed_conditions.append(str(refusal))
                except RefusedError as refusal:
                    refusals.append(str(refusal))
                except MALFORMED:
                    refusals.append("a signature is malformed")
                else:
                    return Verdict(trusted=True, detail=signer)
        # Refuse only if every signature could be read.
        if failures:
            raise outage_first(failures)
        detail = _joined(failed_conditions) or self._why_none(_joined(refusals), repository)
        return Verdict(trusted=False, detail=detail)

    def _why_none(self, refusals: str, repository: Repository) -> str:
        where = repository.name
        if upstream := repository.upstream:
            where += f" (if that mirror passes on no referrers, set signatureRepository: {upstream.name})"
        if not self._attestation:
            return refusals or f"it has no signature in {where}"
        if refusals:
            return f"it has no trusted {self._attestation.type} attestation: {refusals}"
        return f"it has no {self._attestation.type} attestation in {where}"


def signers_in(validators: Iterable[Validator]) -> Iterator[SignatureValidator]:
    for each in validators:
        if isinstance(each, AllValidator):
            yield from signers_in(each.validators)
        elif isinstance(each, SignatureValidator):
            yield each


def signature_repositories(validators: Iterable[Validator]) -> Iterator[str]:
    """The full names of the repositories, other than the image's, in which these look for signatures."""
    named = filter(None, (each.signature_repository for each in signers_in(validators)))
    return (ImageRef.parse(each).full_repository for each in named)


def _joined(reasons: list[str]) -> str:
    """Sorted, since a registry may list referrers in any order, and a changed reason is logged again."""
    return "; ".join(sorted(set(reasons))[:_MAX_REASONS])
