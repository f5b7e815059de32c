"""The `registry` source: the newest tag of the running tag's family."""

import asyncio
import re
from datetime import timedelta

from updater.model.image import ImageRef
from updater.model.outcomes import Skipped
from updater.registry.repository import Repositories, Repository
from updater.sources.getter import Offer
from updater.sources.ranges import Range
from updater.sources.tag_rules import Allow, TagRules
from updater.sources.version import parse_version

# A backport may be built months after the next major version, so a small gap proves nothing.
_SURELY_OLDER = timedelta(days=180)
_USUAL_MINOR_STEP = 10
_MOST_DATE_CHECKS = 20
_LONG_LIST = 2000


class RegistryGetter:
    def __init__(
        self,
        allow: Allow = "minor",
        *,
        range: str | None = None,  # noqa: A002 - the config's word
        pattern: str | None = None,
        prerelease: bool = False,
    ) -> None:
        self._rules = TagRules(
            allow, Range.parse(range) if range else None, re.compile(pattern) if pattern else None, prerelease
        )

    async def offer(self, current: ImageRef, repositories: Repositories) -> Offer | Skipped:
        tag = current.effective_tag
        repository = await repositories(current.repository) if tag and self._rules.can_order(tag) else None
        if tag and repository:
            return await repository.shared(
                (self._rules, current), lambda: self._choose(current, tag, repository)
            )
        if tag and self._rules.orders_by_groups:
            return Skipped(
                f"the running tag {tag} doesn't match the pattern, so nothing is known to be newer"
            )
        running = f"the running tag {tag}" if tag else "a digest alone"
        return Skipped(f"{running} names no version; the digest, channel and static sources can update it")

    async def _choose(self, current: ImageRef, running: str, repository: Repository) -> Offer:
        tags = await repository.tags()
        if len(tags) > _LONG_LIST:
            offer = await asyncio.to_thread(self._rules.choose, running, tags)
        else:
            offer = self._rules.choose(running, tags)
        kept, notes = list(offer.tags), []
        for tag in [tag for tag in offer.tags if _is_a_leap(running, tag)][:_MOST_DATE_CHECKS]:
            built = await repository.created(tag)
            running_built = built and await repository.created(current.digest or running)
            if built and running_built and built < running_built - _SURELY_OLDER:
                kept.remove(tag)
                notes.append(f"{tag} was built on {built:%Y-%m-%d}, long before the running {running}")
        return Offer(tuple(kept), "; ".join(filter(None, [*notes[:1], offer.note])))


def _is_a_leap(running: str, tag: str) -> bool:
    """Only a leap can land in an abandoned numbering scheme, so only a leap is worth the requests."""
    old, new = parse_version(running), parse_version(tag)
    if not old or not new:
        return False
    steps = [after - before for before, after in zip(old.numbers, new.numbers, strict=False)]
    return steps[0] > 0 or any(step > _USUAL_MINOR_STEP for step in steps[1:2])
