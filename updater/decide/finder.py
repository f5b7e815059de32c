"""Finds the best release for one container.

It asks the source for tags, and tries the best few in turn: resolve the digest, verify the signature, and run
the gates. The first candidate that passes is the update. A tag that can't be read, or is no container image,
is passed over and named in the outcome.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from updater.ledger.changes import ChartChange
from updater.ledger.image_diff import ImageDiff
from updater.model.errors import CheckError
from updater.model.holds import HoldReason
from updater.model.image import ImageRef, describe_versions
from updater.model.outcomes import CheckFailed, Held, ImageNotTrusted, NoNewVersion, Outcome, Updated
from updater.model.text import first_few
from updater.policy.policy import ReleaseSource
from updater.registry.errors import UnreadableError
from updater.registry.repository import Repositories, Repository
from updater.sources.getter import Offer, every_tag
from updater.sources.named import ChannelGetter, DigestGetter, StaticGetter
from updater.sources.narrowed import NarrowedGetter
from updater.trust.validator import verify_with_any

_MAX_CANDIDATES = 5
_MAX_UNUSABLE = 50
_MAX_EXPLAINED = 2
_MAX_NAMED = 10
_MOVED_ON = "the tag has moved on to a build that is still held"


class Candidate(NamedTuple):
    image: ImageRef
    is_earlier_digest: bool = False
    """The tag has since moved on to another digest."""


class Untrusted(NamedTuple):
    """Something that the candidate brings with it has no trusted signature."""

    reason: str


Gate = Callable[[Candidate], Awaitable[HoldReason | Untrusted | None]]
"""Checks a candidate whose signature is verified. None lets it pass."""

Eligible = Callable[[str, ImageRef], Mapping[str, Sequence[str]]]
"""Given a repository and the running image: the tags that have waited long enough, with their earlier digests."""


class Finding(NamedTuple):
    outcome: Outcome
    """What an open window would give."""
    note: str = ""
    """What was passed over on the way. The outcome's reason ends with it."""
    verified: Sequence[Candidate] = ()
    chart: ChartChange | None = None
    diff: ImageDiff | None = None


@dataclass(slots=True)
class _Unusable:
    """The tags that were passed over because they can't be read, or can't be used."""

    reasons: dict[str, str] = field(default_factory=dict)
    any_unreadable: bool = False

    def add_unreadable(self, tag: str, error: UnreadableError) -> None:
        self.reasons.setdefault(tag, f"{tag} can't be read: {error}")
        self.any_unreadable = True

    def __str__(self) -> str:
        parts, others = list(self.reasons.values())[:_MAX_EXPLAINED], list(self.reasons)[_MAX_EXPLAINED:]
        if others:
            parts.append(f"also passed over: {first_few(others, _MAX_NAMED)}")
        if len(self.reasons) >= _MAX_UNUSABLE:
            parts.append(f"the search ended at the limit of {_MAX_UNUSABLE} such tags")
        return "; ".join(parts)


@dataclass(slots=True)
class SearchLog:
    """What a search looked at, for `updater explain`. It only refers to what the search has made anyway."""

    gates: Mapping[str, Gate] = field(default_factory=dict)
    offered: Sequence[str] = ()
    tried: list[tuple[Candidate, Outcome]] = field(default_factory=list)
    unusable: Mapping[str, str] = field(default_factory=dict)


async def why_not_an_image(repository: Repository, tag: str, digest: str) -> str:
    kind = await repository.artifact_kind(digest)
    return kind and f"{tag} is {kind}, not a container image"


@dataclass(frozen=True, slots=True)
class ReleaseFinder:
    source: ReleaseSource
    running: ImageRef
    repositories: Repositories
    gates: Sequence[Gate] = ()
    eligible: Eligible = lambda _repository, _running: {}
    log: SearchLog = field(default_factory=SearchLog)
    why_unusable: Callable[[Repository, str, str], Awaitable[str]] = why_not_an_image
    """Takes a tag and its digest."""

    async def find(self) -> Finding:
        # Kept after an error too, or a broken older tag would keep a newer one's `minAge` from starting.
        verified: list[Candidate] = []
        try:
            return await self._find(verified)
        except CheckError as error:
            return Finding(CheckFailed(str(error), self.running.effective_tag), verified=verified)

    async def why_withdrawn(self, image: ImageRef, *, passed_previous_wave: bool) -> str:
        """Why a release that was found earlier would not be found now. Empty if it would."""
        located = self.source.locate(self.running)
        offer = await self.source.getter.offer(located, self.repositories)
        is_offered = image.tag in every_tag(offer) and image.repository == located.repository
        digest = is_offered and await (await self.repositories(image.repository)).resolve(image.tag or "")
        # A tag such as `main` moves all the time. A version tag that moves has withdrawn its first build.
        may_move = passed_previous_wave or image.tag == self.running.effective_tag
        if not digest or (digest != image.digest and not may_move):
            return f"the source no longer offers this build of {image.tag}"
        return await self.why_untrusted(image)

    async def why_untrusted(self, image: ImageRef) -> str:
        verdict = await verify_with_any(self.source.validators, image, self.repositories)
        return "" if verdict.trusted else f"{image.tag} is no longer trusted: {verdict.detail}"

    async def _find(self, verified: list[Candidate]) -> Finding:
        located, version = self.source.locate(self.running), self.running.effective_tag
        offer = await self.source.getter.offer(located, self.repositories)
        if not isinstance(offer, Offer):
            return Finding(replace(offer, current_version=version))
        if not offer.tags:
            return _finding(_current(version), (), offer.note)
        passed_over: list[ImageNotTrusted | Held] = []
        unusable = _Unusable()
        self.log.offered, self.log.unusable = offer.tags, unusable.reasons
        async with aclosing(self._candidates(located, offer.tags, unusable)) as candidates:
            async for candidate in candidates:
                try:
                    outcome = await self._check(candidate)
                except UnreadableError as error:
                    unusable.add_unreadable(candidate.image.tag or "", error)
                    continue
                self.log.tried.append((candidate, outcome))
                if not isinstance(outcome, ImageNotTrusted):
                    verified.append(candidate)
                if isinstance(outcome, Updated):
                    earlier = _MOVED_ON * candidate.is_earlier_digest
                    notes = [earlier, *_first_reason(passed_over), str(unusable), offer.note]
                    return _finding(outcome, verified, *notes)
                passed_over.append(outcome)
                if isinstance(outcome, Held) and not outcome.rule.tries_older:
                    break
        if passed_over:
            notes = [*_first_reason(passed_over[1:]), str(unusable), offer.note]
            return _finding(passed_over[0], verified, *notes)
        if self._is_failure(unusable):
            return _finding(CheckFailed(str(unusable), version), (), offer.note)
        return _finding(_current(version), (), str(unusable), offer.note)

    @property
    def _names_its_tag(self) -> bool:
        getter = self.source.getter
        getter = getter.getter if isinstance(getter, NarrowedGetter) else getter
        return isinstance(getter, StaticGetter | ChannelGetter | DigestGetter)

    def _is_failure(self, unusable: _Unusable) -> bool:
        """A chart among a repository's tags is normal. One that the source asks for by name is a mistake."""
        return unusable.any_unreadable or len(unusable.reasons) >= (
            1 if self._names_its_tag else _MAX_UNUSABLE
        )

    async def _candidates(
        self, located: ImageRef, tags: Sequence[str], unusable: _Unusable
    ) -> AsyncGenerator[Candidate, None]:
        repository = await self.repositories(located.repository)
        eligible = self.eligible(repository.name, self.running)
        tried, any_exists = 0, False
        for tag in tags:
            if tried >= 2 * _MAX_CANDIDATES or len(unusable.reasons) >= _MAX_UNUSABLE:
                break
            # When releases come faster than `minAge`, the best one that is old enough lies far down the list.
            if tried >= _MAX_CANDIDATES and tag not in eligible:
                continue
            try:
                if await self._is_running(repository, tag):
                    return
                digest = await self._resolve(repository, tag)
                any_exists = any_exists or digest is not None
                if digest and (why := await self.why_unusable(repository, tag, digest)):
                    unusable.reasons[tag] = why
                elif digest:
                    yield Candidate(ImageRef(located.repository, tag, digest))
                    if earlier := await _earlier_image(repository, digest, eligible.get(tag, ())):
                        yield Candidate(ImageRef(located.repository, tag, earlier), is_earlier_digest=True)
            except UnreadableError as error:
                unusable.add_unreadable(tag, error)
            tried += tag not in unusable.reasons
        if not any_exists and not unusable.reasons:
            raise CheckError(f"{repository.name} has no tag {tags[0]}, which the source names")

    async def _resolve(self, repository: Repository, tag: str) -> str | None:
        """A source that names a version tries several spellings of it, so only a listed tag must be there."""
        if (
            (digest := await repository.resolve(tag)) is None
            and repository.upstream
            and not self._names_its_tag
        ):
            raise UnreadableError(f"{repository.upstream.name} lists it, and its mirror doesn't serve it")
        return digest

    async def _is_running(self, repository: Repository, tag: str) -> bool:
        """Whether this is the running tag and it still names the pinned digest."""
        pinned = self.running.digest
        if not pinned or tag != self.running.effective_tag:
            return False
        # The registry's word is enough to change nothing. What is written is hashed by `resolve`.
        if await repository.claimed_digest(tag) == pinned:
            return True
        digest = await repository.resolve(tag)
        return digest is not None and await repository.includes(digest, pinned)

    async def _check(self, candidate: Candidate) -> Updated | ImageNotTrusted | Held:
        image, versions = candidate.image, (self.running.effective_tag, candidate.image.tag)
        verdict = await verify_with_any(self.source.validators, image, self.repositories)
        if not verdict.trusted:
            return ImageNotTrusted(f"{image.tag} is not trusted: {verdict.detail}", *versions, image=image)
        old, new = describe_versions(self.running, image)
        update = Updated(
            f"{new} is available to replace {old}", *versions, image=image, verified_by=verdict.detail
        )
        for gate in self.gates:
            if isinstance(held := await gate(candidate), Untrusted):
                return ImageNotTrusted(held.reason, *versions, image=image)
            if held:
                return Held.of(held, update)
        return update


async def _earlier_image(repository: Repository, digest: str, eligible: Sequence[str]) -> str | None:
    """A digest that the tag named before, if it has waited long enough and is still there."""
    earlier = next((each for each in eligible if each != digest), None)
    is_usable = earlier and await repository.manifest(earlier) and not await repository.artifact_kind(earlier)
    return earlier if is_usable else None


def _current(version: str | None) -> NoNewVersion:
    return NoNewVersion(f"{version or 'the pinned digest'} is current", version)


def _first_reason(outcomes: Sequence[Outcome]) -> list[str]:
    return [each.reason for each in outcomes[:1]]


def _finding(outcome: Outcome, verified: Sequence[Candidate], *notes: str) -> Finding:
    note = "; ".join(filter(None, notes))
    return Finding(replace(outcome, reason=f"{outcome.reason}; {note}") if note else outcome, note, verified)
