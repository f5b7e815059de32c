"""Fetches what a comparison needs, once for all the workloads that make the same move. It never raises."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from cachetools import TTLCache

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

_TIMEOUT_AGAIN_SECONDS = 1
# What timed out goes on in the background, and for a while the polls hardly wait for it.
_timed_out: TTLCache[tuple[ImageRef, ImageRef], None] = TTLCache(1000, ttl=900)
_INCOMPLETE = "not all could be compared"
_SAME_BUILD = "it is the same build as the running image"


async def compare(
    running: ImageRef, release: ImageRef, repositories: Repositories, validators: Sequence[Validator]
) -> ImageDiff | None:
    """`release` is verified. None if there is nothing to say."""
    try:
        old, new = await repositories(running.repository), await repositories(release.repository)
        signers = tuple(signers_in(validators))
        # Workloads share an answer only if they share every login that it needs.
        elsewhere = tuple(
            [
                await repositories(each.signature_repository) if each.signature_repository else None
                for each in signers
            ]
        )
    except CheckError:
        return None
    comparison = partial(_Comparison, running, release, old, new, signers, elsewhere)
    return await new.cached(("diff", running, release, old, signers, elsewhere), lambda: comparison().run())


@dataclass(slots=True)
class _Comparison:
    running: ImageRef
    release: ImageRef
    old: Repository
    new: Repository
    signers: Sequence[SignatureValidator]
    elsewhere: Sequence[Repository | None]
    """Each signer's `signatureRepository`, if it has one."""
    _deadline: float = 0
    _problems: list[str] = field(default_factory=list)

    async def run(self) -> ImageDiff | None:
        retry_budget.set(RetryBudget(0, is_optional=True))
        seconds = _TIMEOUT_AGAIN_SECONDS if (self.running, self.release) in _timed_out else TIMEOUT_SECONDS
        self._deadline = asyncio.get_running_loop().time() + seconds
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
            return ImageDiff(brief=_INCOMPLETE, lines=tuple(self._problems), is_incomplete=True)
        problems = Part(self._problems, [_INCOMPLETE] * bool(self._problems))
        diff = diff_of(old, new, attested, problems, is_incomplete=bool(self._problems))
        return diff if diff.lines or diff.source_url else None

    @contextlib.asynccontextmanager
    async def _step(self, what: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout_at(self._deadline):
                yield
        except TimeoutError:
            _timed_out.setdefault((self.running, self.release), None)
            self._problems.append(f"{what} can't be compared: the registry is too slow")
        except CheckError as error:
            self._problems.append(f"{what} can't be compared: {excerpt(str(error))}")
        except Exception as error:  # noqa: BLE001 - whatever an image holds, its update goes on
            self._problems.append(f"{what} can't be compared: its format is unknown ({type(error).__name__})")

    async def _compare_attested(self, old_digest: str) -> Part:
        """An SBOM may be large, so a result is kept until one of the images has another attestation."""
        digest, new = self.release.digest or "", None

        async def is_attested() -> bool:
            nonlocal new
            return bool(new := await self._attested(self.new, digest))

        async def fetch() -> Part:
            old = await self._attested(self.old, old_digest)
            return compare_attested(old, new or await self._attested(self.new, digest))

        key = ("attested", digest, self.signers, self.elsewhere, await self._references(self.new, digest))
        if not await self.new.remembered(key, is_attested):
            return Part()
        old_key = (old_digest, self.old, await self._references(self.old, old_digest))
        return await self.new.remembered((key, old_key), fetch) or Part()

    async def _references(self, own: Repository, digest: str) -> int:
        repositories = dict.fromkeys(each or own for each in self.elsewhere)
        return hash(tuple([await attestation_references(each, digest) for each in repositories]))

    async def _attested(self, own: Repository, digest: str) -> Attested:
        found = Attested()
        for repository in dict.fromkeys(each or own for each in self.elsewhere):
            signers = [
                one
                for one, each in zip(self.signers, self.elsewhere, strict=True)
                if (each or own) is repository
            ]
            await read_attested(found, repository, digest, signers)
        return found
