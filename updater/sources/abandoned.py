"""Drops tags that are higher than the running one but were built long before it, as after a renumbering."""

from collections.abc import Sequence
from datetime import timedelta

from updater.model.ranges import Numbers
from updater.registry.repository import Repository
from updater.sources.getter import Offer
from updater.sources.version import parse_version

MAX_CANDIDATES = 250

# A backport may be built months after the next major version, so a small gap proves nothing.
_ABANDONED_AGE_GAP = timedelta(days=180)
_USUAL_STEP = 10
_MAX_DATE_CHECKS = 50
_ENOUGH_ACTIVE_SERIES = 5


def series_after_leaps(running: str, tags: Sequence[str]) -> list[Numbers]:
    """For each tag, its release series if a leap lies between it and the running tag, and otherwise empty.

    Only a leap can reach an abandoned series, so only then are build dates worth fetching.
    """
    old = _numbers(running)
    series = [_series(old, _numbers(tag)) for tag in tags]
    listed = set(series)
    # The highest minor and patch numbers that ordinary steps reach. Projects skip patches more often than minors.
    minor, patch = [*old, 0, 0, 0][1:3]
    last_usual_minor = minor + _USUAL_STEP
    while minor < last_usual_minor and (*old[:1], minor + 1) in listed:
        minor += 1
    for number in sorted(each[-1] for each in listed if each[2:] and each[:2] == old[:2]):
        if number <= patch + _USUAL_STEP:
            patch = number
    reached = {2: minor, 3: patch}
    return [each if each and each[-1] > reached.get(len(each), -1) else () for each in series]


async def without_abandoned(
    offer: Offer, series: Sequence[Numbers], running: str, reference: str, repository: Repository
) -> Offer:
    """Drops each series whose newest tag was built long before the running image, which `reference` names."""
    active: dict[Numbers, bool] = {}
    kept: list[str] = []
    note = ""
    for tag, each in zip(offer.tags, series, strict=True):
        if each and each not in active and sum(active.values()) < _ENOUGH_ACTIVE_SERIES:
            active[each] = False
            if len(active) <= _MAX_DATE_CHECKS:
                built = await repository.origin.created(tag)
                running_built = built and await repository.created(reference)
                active[each] = not (built and running_built and built < running_built - _ABANDONED_AGE_GAP)
                if not active[each] and not note:
                    note = f"{tag} was built on {built:%Y-%m-%d}, long before the running {running}"
        if active.get(each, True):
            kept.append(tag)
        if len(kept) == MAX_CANDIDATES:
            break
    return Offer(tuple(kept), "; ".join(filter(None, [note, offer.note])))


def _numbers(tag: str) -> Numbers:
    version = parse_version(tag)
    return version.numbers if version else ()


def _series(old: Numbers, new: Numbers) -> Numbers:
    """`new` up to the major, minor or patch number that rose. Empty if none did."""
    for at, (before, after) in enumerate(zip(old[:3], new, strict=False)):
        if before != after:
            return new[: at + 1] if after > before else ()
    return ()
