"""Narrows what a source offers: to a team's own limits, or to the version that a group has agreed on."""

from dataclasses import dataclass
from functools import partial

from updater.model.image import ImageRef
from updater.model.outcomes import Held, Skipped
from updater.registry.repository import Repositories
from updater.sources.commit_tags import commit_in
from updater.sources.getter import GroupOffer, Offer, VersionGetter
from updater.sources.limits import Limits
from updater.sources.registry_tags import RegistryGetter
from updater.sources.version import parse_version


def release_version(tag: str | None, *, by_build_time: bool) -> str:
    """What the tags of one release have in common, whatever their prefix, variant and build."""
    if by_build_time:
        # One version may then have many builds, so it is the commit, or else the whole tag.
        return commit_in(tag or "") or tag or ""
    if (version := parse_version(tag or "")) is None:
        return tag or ""
    pre_release = ".".join(word or str(number) for _, number, word in version.pre_release)
    return ".".join(map(str, version.numbers)) + f"-{pre_release}" * bool(pre_release)


@dataclass(frozen=True, slots=True)
class NarrowedGetter:
    getter: VersionGetter
    limits: tuple[Limits, ...] = ()
    version: str | None = None
    is_for_group: bool = False

    @property
    def orders_by_build_time(self) -> bool:
        return isinstance(self.getter, RegistryGetter) and self.getter.orders_by_build_time

    async def offer(self, current: ImageRef, repositories: Repositories) -> Offer | Skipped | Held:
        # The registry source offers only its best few, so it must know the limits itself.
        getter = self.getter
        if isinstance(getter, RegistryGetter):
            getter = getter.within(self.limits, is_for_group=self.is_for_group or self.version is not None)
        offer = await getter.offer(current, repositories)
        if not isinstance(offer, Offer):
            return offer
        running, unordered = current.effective_tag, offer.unordered if isinstance(offer, GroupOffer) else ()
        excluded = {
            tag: why for tag in (*offer.tags, *unordered) if (why := self._why_excluded(tag, running))
        }
        note = "; ".join(filter(None, [*[f"{tag} {why}" for tag, why in excluded.items()][:1], offer.note]))
        tags, unordered = (
            tuple(tag for tag in each if tag not in excluded) for each in (offer.tags, unordered)
        )
        if self.version is None:
            return GroupOffer(tags, note, unordered) if unordered else Offer(tags, note)
        version_of = partial(release_version, by_build_time=self.orders_by_build_time)
        tags += unordered if self.version != version_of(running) else ()
        return Offer(tuple(tag for tag in tags if version_of(tag) == self.version), note)

    def _why_excluded(self, tag: str, running_tag: str | None) -> str:
        if not self.limits or tag == running_tag:
            return ""
        version, running = parse_version(tag), parse_version(running_tag or "")
        if version is None or (running is None and any(each.allow != "major" for each in self.limits)):
            return "can't be held against the workload's own limits"
        own = Limits("major", narrower=self.limits)
        return own.why_excluded(version.numbers, running and running.numbers, is_pre_release=False)
