"""Fetches what a comparison needs, once for all the workloads that make the same move. It never raises."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from updater.image_diff.attested import Attested, read_attested
from updater.image_diff.comparison import Part, compare_attested, diff_of
from updater.image_diff.facts import ImageFacts, read_facts
from updater.ledger.image_diff import ImageDiff
from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.model.text import excerpt
from updater.registry.errors import UnreadableError
from updater.registry.host import RetryBudget, retry_budget
from updater.registry.repository import Repositories, Repository
from updater.trust.layouts import attestation_references
from updater.trust.signed import SignatureValidator, signers_in
from updater.trust.validator import Validator

TIMEOUT_SECONDS = 10

_SAME_BUILD = "it is the same build as the running image"


async def compare(
    running: ImageRef, release: ImageRef, repositories: Repositories, validators: Sequence[Validator]
) -> ImageDiff | None:
    """`release` is verified. None if there is nothing to say."""
    try:
        old, new = await repositories(running.repository), await repositories(release.repository)
        signers = tuple(signers_in(validators))
        # Workloads share an answer only if they share every login that it needs.
        homes = tuple(
            [
                await repositories(each.signature_repository) if each.signature_repository else None
                for each in signers
            ]
        )
    except CheckError:
        return None
    comparison = partial(_Comparison, running, release, old, new, signers, homes)
    return await new.cached(("diff", running, release, old, signers, homes), lambda: comparison().run())


@dataclass(slots=True)
class _Comparison:
    running: ImageRef
    release: ImageRef
    old: Repository
    new: Repository
    signers: Sequence[SignatureValidator]
    homes: Sequence[Repository | None]
    """Each signer's `signatureRepository`."""
    _deadline: float = 0
    _problems: list[str] = field(default_factory=list)

    async def run(self) -> ImageDiff | None:
        # A wait for a rate limit must not use up the decision's own allowance.
        retry_budget.set(RetryBudget())
        self._deadline = asyncio.get_running_loop().time() + TIMEOUT_SECONDS
        digest, old, new, attested = self.running.digest, None, None, Part()
        async with self._step("the running image"):
            digest = digest or await self.old.resolve(self.running.effective_tag or "")
            if digest is None:
                raise UnreadableError("the registry no longer has it")
            if digest == self.release.digest:
                # Without a pin, a tag that has moved doesn't say what the pods run.
                is_known = self.running.digest or self.running.effective_tag != self.release.tag
                return ImageDiff(brief=_SAME_BUILD, lines=(_SAME_BUILD,)) if is_known else None
            old = await read_facts(self.old, digest)
        async with self._step("the new image"):
            new = await read_facts(self.new, self.release.digest or "", old.platform if old else None)
        if old and new and digest and self.signers:
            async with self._step("the attestations"):
                attested = await self._compare_attested(digest)
        return self._result(old, new, attested)

    def _result(self, old: ImageFacts | None, new: ImageFacts | None, attested: Part) -> ImageDiff | None:
        if new is None:
            return ImageDiff(lines=tuple(self._problems), is_incomplete=True)
        diff = diff_of(old, new, attested, Part(self._problems), is_incomplete=bool(self._problems))
        return diff if diff.lines or diff.source_url else None

    @contextlib.asynccontextmanager
    async def _step(self, what: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout_at(self._deadline):
                yield
        except TimeoutError:
            self._problems.append(f"{what} can't be compared: the registry took over {TIMEOUT_SECONDS}s")
        except CheckError as error:
            self._problems.append(f"{what} can't be compared: {excerpt(str(error))}")
        except Exception as error:  # noqa: BLE001 - whatever an image holds, its update goes on
            self._problems.append(f"{what} can't be compared: its format is unknown ({type(error).__name__})")

    async def _compare_attested(self, old_digest: str) -> Part:
        """An SBOM may be large, so the result is kept until the release has another attestation."""
        digest, homes = self.release.digest or "", [each or self.new for each in self.homes]
        references = tuple([await attestation_references(each, digest) for each in dict.fromkeys(homes)])

        async def fetch() -> Part:
            new = await self._attested(self.new, digest)
            return compare_attested(await self._attested(self.old, old_digest), new) if new else Part()

        key = ("attested", old_digest, digest, self.old, self.signers, self.homes, hash(references))
        return await self.new.remembered(key, fetch) or Part()

    async def _attested(self, own: Repository, digest: str) -> Attested:
        found = Attested()
        for home in dict.fromkeys(each or own for each in self.homes):
            signers = [
                one for one, each in zip(self.signers, self.homes, strict=True) if (each or own) is home
            ]
            await read_attested(found, home, digest, signers)
        return found
