"""The `registry` source: finds the newest tags in the running image's repository that the policy allows."""

import asyncio
import contextlib
import copy
from collections.abc import Callable, Hashable, Sized
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Literal, Self, TypeVar, get_args

from cachetools import LRUCache

from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.model.outcomes import Skipped
from updater.model.patterns import Pattern
from updater.model.ranges import Range
from updater.registry.build_times import build_times, forget_unlisted, refusals
from updater.registry.repository import Repositories, Repository
from updater.sources import commit_tags
from updater.sources.abandoned import MAX_CANDIDATES, series_after_leaps, without_abandoned
from updater.sources.getter import Offer, every_tag
from updater.sources.limits import Allow, Limits
from updater.sources.newest import NewestRules, running_build, unordered, why_undated
from updater.sources.semver_rules import HelmRules, SemverRules
from updater.sources.tag_rules import TagRules

T = TypeVar("T")

Scheme = Literal["auto", "semver", "newest"]

_MAX_TAGS_ON_EVENT_LOOP = 2000
_MAX_TAGS_PER_POLICY_THREAD = 10_000
# One at a time for all policies, since ordering such a list takes tens of megabytes.
_HUGE_LISTS = ThreadPoolExecutor(max_workers=1, thread_name_prefix="huge-tag-lists")
_MAX_REMEMBERED_TAGS = 20_000
# A thread for each of a thousand UpdatePolicies would take too much memory.
_TEAMS = ThreadPoolExecutor(max_workers=4, thread_name_prefix="team-tags")
_TEAM_PATTERN_SECONDS = 0.1
_BYTES_PER_TAG = 80


class RegistryGetter:
    def __init__(
        self,
        allow: Allow = "minor",
        *,
        range: str | None = None,  # noqa: A002 - the config's word
        pattern: str | None = None,
        prerelease: bool = False,
        scheme: Scheme = "auto",
        allow_downgrade: bool = False,
        _team_turn: asyncio.Lock | None = None,
    ) -> None:
        """The UpdatePolicies of a namespace share a `_team_turn`, so that together they use one thread."""
        if scheme not in get_args(Scheme):
            raise ValueError(f"scheme must be auto, semver or newest, not {scheme!r}")
        self.allow_downgrade = allow_downgrade
        self.orders_by_build_time = scheme == "newest"
        limits = Limits(allow, Range.parse(range) if range else None, prerelease)
        compile_pattern = partial(Pattern, seconds=_TEAM_PATTERN_SECONDS) if _team_turn else Pattern
        compiled = compile_pattern(pattern) if pattern else None
        self._rules: TagRules | SemverRules | NewestRules
        if scheme != "newest":
            self._rules = (TagRules if scheme == "auto" else SemverRules)(limits, compiled)
        elif compiled and limits == Limits() and not allow_downgrade:
            self._rules = NewestRules(compiled)
        else:
            raise ValueError(
                "scheme newest takes a pattern, and no allow, range, prerelease or allow_downgrade"
            )
        self._turn = _team_turn or contextlib.nullcontext()
        self._orderings: LRUCache[Hashable, Offer | Skipped] = LRUCache(
            _MAX_REMEMBERED_TAGS, lambda offer: 10 + (len(offer.tags) if isinstance(offer, Offer) else 0)
        )
        """Of long lists, which would otherwise be ordered again at each poll."""
        # Not the shared pool, where slow patterns could take every thread from DNS and from other policies.
        self._thread = _TEAMS if _team_turn else ThreadPoolExecutor(max_workers=1, thread_name_prefix="tags")

    def for_charts(self) -> Self:
        if isinstance(rules := self._rules, NewestRules):
            return self
        return self._with(HelmRules(rules.limits, rules.pattern))

    def within(self, limits: tuple[Limits, ...], *, is_for_group: bool = False) -> Self:
        if isinstance(rules := self._rules, NewestRules):
            return self._with(replace(rules, is_for_group=is_for_group))
        return self._with(replace(rules, limits=replace(rules.limits, narrower=limits)))

    def _with(self, rules: TagRules | SemverRules | NewestRules) -> Self:
        changed = copy.copy(self)
        changed._rules = rules  # noqa: SLF001 - the same class
        return changed

    async def offer(self, current: ImageRef, repositories: Repositories) -> Offer | Skipped:
        if isinstance(rules := self._rules, NewestRules):
            return await self._by_build_time(rules, current, repositories)
        tag = current.effective_tag
        if not tag:
            return Skipped(
                "a digest alone names no version; the digest, channel and static sources can update it"
            )
        if reason := await self._compute(lambda: rules.why_skipped(tag), tag_count=1):
            return commit_tags.skipped_as_commit(tag) if commit_tags.is_commit_tag(tag) else Skipped(reason)
        repository = await repositories(current.repository)
        return await repository.cached(
            (rules, current), lambda: self._by_version(rules, current, tag, repository)
        )

    async def _by_version(
        self, rules: TagRules | SemverRules, current: ImageRef, running: str, repository: Repository
    ) -> Offer | Skipped:
        async with repository.packed_tags() as tags:
            key = (rules, running, tags.checksum)
            if (found := self._orderings.get(key)) is None:
                found = await self._compute(lambda: _choose(rules, running, tags.unpack()), tags.entries)
                if tags.entries > _MAX_TAGS_ON_EVENT_LOOP:
                    self._orderings[key] = found
        if not isinstance(offer := found, Offer):
            return offer
        if isinstance(rules, SemverRules):
            return Offer(offer.tags[:MAX_CANDIDATES], offer.note)
        series = await self._compute(lambda: series_after_leaps(running, offer.tags), len(offer.tags))
        return await without_abandoned(offer, series, running, current.digest or running, repository)

    async def _by_build_time(
        self, rules: NewestRules, current: ImageRef, repositories: Repositories
    ) -> Offer | Skipped:
        repository, tag = await repositories(current.repository), current.effective_tag
        origin = repository.origin

        async def list_matching() -> list[str]:
            async with repository.packed_tags() as tags:
                await forget_unlisted(origin, tags)
                return await self._compute(lambda: rules.matching(origin.name, tags.unpack()), tags.entries)

        matching = await repository.cached(("matching", rules.pattern), list_matching, _size_of_tags)
        # A tag such as `latest` names each build in turn, and would always pass for the newest.
        is_floating = not current.digest and not await self._compute(
            lambda: rules.pattern.matches([tag or ""]), 1
        )
        running = await running_build(current, repositories, tag_may_move=is_floating)
        if (why := why_undated(running)) or running is None:
            return unordered(f"the running image {why}, so no build is known to be newer")
        if not matching:
            return unordered(f"no tag of {origin.name} matches the pattern")

        async def choose() -> Offer | Skipped:
            builds = await origin.cached(
                ("built", rules.pattern), lambda: build_times(origin, matching), _size_of_tags
            )
            found = await self._compute(
                lambda: rules.choose(tag, running, builds, is_floating=is_floating), len(builds)
            )
            if not every_tag(found) and (refused := refusals(origin, builds)):
                first = min(refused)
                raise CheckError(
                    f"{first} may be newer, and can't be read: {refused[first]}; delete it, or narrow `pattern`"
                )
            return found

        return await repository.cached((rules, tag, running, is_floating), choose)

    async def _compute(self, work: Callable[[], T], tag_count: int) -> T:
        """Keeps work that may take long off the event loop."""
        if not self._rules.pattern and tag_count <= _MAX_TAGS_ON_EVENT_LOOP:
            return work()
        thread = _HUGE_LISTS if tag_count > _MAX_TAGS_PER_POLICY_THREAD else self._thread
        async with self._turn:
            return await asyncio.get_running_loop().run_in_executor(thread, work)


def _size_of_tags(tags: Sized) -> int:
    return _BYTES_PER_TAG * len(tags)


def _choose(rules: TagRules | SemverRules, running: str, tags: list[str]) -> Offer | Skipped:
    """A commit gives no order, so tags that differ in nothing else need `scheme: newest`."""
    has_own_order = isinstance(rules, HelmRules) or (rules.pattern and rules.pattern.has_groups)
    alike = [] if has_own_order else commit_tags.alike(running, tags)
    if not commit_tags.are_commits(running, list(rules.pattern.matches(alike)) if rules.pattern else alike):
        return rules.choose(running, tags)
    if commit_tags.is_version_a_commit(running):
        return commit_tags.skipped_as_commit(running)
    if (offer := rules.choose(running, tags)).tags:
        return offer
    hint = f"other tags differ from it only in their commit (to follow those, set {commit_tags.setting_for(running)})"
    return Offer(note="; ".join(filter(None, [offer.note, hint])))
