"""The `registry` source: finds the newest tags in the running image's repository that the policy allows."""

import asyncio
import contextlib
import copy
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Literal, Self, TypeVar

from cachetools import LRUCache

from updater.model.image import ImageRef
from updater.model.outcomes import Skipped
from updater.model.patterns import Pattern
from updater.model.ranges import Range
from updater.registry.repository import Repositories, Repository
from updater.sources.abandoned import MAX_CANDIDATES, series_after_leaps, without_abandoned
from updater.sources.getter import Offer
from updater.sources.limits import Allow, Limits
from updater.sources.semver_rules import HelmRules, SemverRules
from updater.sources.tag_rules import TagRules

T = TypeVar("T")

Scheme = Literal["auto", "semver"]

_RULES: dict[str, type[TagRules | SemverRules]] = {"auto": TagRules, "semver": SemverRules}
_MAX_TAGS_ON_EVENT_LOOP = 2000
_MAX_TAGS_PER_POLICY_THREAD = 10_000
# One at a time for all policies, since ordering such a list takes tens of megabytes.
_HUGE_LISTS = ThreadPoolExecutor(max_workers=1, thread_name_prefix="huge-tag-lists")
_MAX_REMEMBERED_TAGS = 20_000
# A thread for each of a thousand UpdatePolicies would take too much memory.
_TEAMS = ThreadPoolExecutor(max_workers=4, thread_name_prefix="team-tags")
_TEAM_PATTERN_SECONDS = 0.1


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
        if scheme not in _RULES:
            raise ValueError(f"scheme must be auto or semver, not {scheme!r}")
        self.allow_downgrade = allow_downgrade
        limits = Limits(allow, Range.parse(range) if range else None, prerelease)
        compile_pattern = partial(Pattern, seconds=_TEAM_PATTERN_SECONDS) if _team_turn else Pattern
        self._rules = _RULES[scheme](limits, compile_pattern(pattern) if pattern else None)
        self._turn = _team_turn or contextlib.nullcontext()
        self._orderings: LRUCache[Hashable, Offer] = LRUCache(
            _MAX_REMEMBERED_TAGS, lambda offer: len(offer.tags) + 10
        )
        """Of long lists, which would otherwise be ordered again at each poll."""
        # Not the shared pool, where slow patterns could take every thread from DNS and from other policies.
        self._thread = _TEAMS if _team_turn else ThreadPoolExecutor(max_workers=1, thread_name_prefix="tags")

    def for_charts(self) -> Self:
        ordered = copy.copy(self)
        ordered._rules = HelmRules(self._rules.limits, self._rules.pattern)  # noqa: SLF001 - the same class
        return ordered

    def within(self, limits: tuple[Limits, ...]) -> Self:
        narrowed = copy.copy(self)
        narrowed._rules = replace(self._rules, limits=replace(self._rules.limits, narrower=limits))  # noqa: SLF001 - the same class
        return narrowed

    async def offer(self, current: ImageRef, repositories: Repositories) -> Offer | Skipped:
        tag = current.effective_tag
        if not tag:
            return Skipped(
                "a digest alone names no version; the digest, channel and static sources can update it"
            )
        if reason := await self._compute(lambda: self._rules.why_skipped(tag), tag_count=1):
            return Skipped(reason)
        repository = await repositories(current.repository)
        return await repository.cached((self._rules, current), lambda: self._choose(current, tag, repository))

    async def _choose(self, current: ImageRef, running: str, repository: Repository) -> Offer:
        async with repository.packed_tags() as tags:
            key = (self._rules, running, tags.checksum)
            if (offer := self._orderings.get(key)) is None:
                offer = await self._compute(lambda: self._rules.choose(running, tags.unpack()), tags.entries)
                if tags.entries > _MAX_TAGS_ON_EVENT_LOOP:
                    self._orderings[key] = offer
        if isinstance(self._rules, SemverRules):
            return Offer(offer.tags[:MAX_CANDIDATES], offer.note)
        series = await self._compute(lambda: series_after_leaps(running, offer.tags), len(offer.tags))
        return await without_abandoned(offer, series, running, current.digest or running, repository)

    async def _compute(self, work: Callable[[], T], tag_count: int) -> T:
        """Keeps work that may take long off the event loop."""
        if not self._rules.pattern and tag_count <= _MAX_TAGS_ON_EVENT_LOOP:
            return work()
        thread = _HUGE_LISTS if tag_count > _MAX_TAGS_PER_POLICY_THREAD else self._thread
        async with self._turn:
            return await asyncio.get_running_loop().run_in_executor(thread, work)
