"""The gate that keeps a pod from getting an image that its nodes can't run."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from updater.decide.finder import Candidate
from updater.decide.running import about_running
from updater.kube.nodes import Nodes
from updater.model.holds import HoldReason
from updater.model.image import ImageRef
from updater.model.platform import Placement, Platform
from updater.registry.repository import Repositories, Repository


@dataclass(frozen=True, slots=True)
class PlatformGate:
    """The platforms that matter are the configured ones, or else the nodes', or else the running image's."""

    placement: Placement
    running: ImageRef
    repositories: Repositories
    configured: Collection[Platform] = ()
    nodes: Nodes | None = None

    async def __call__(self, candidate: Candidate) -> HoldReason | None:
        image = candidate.image
        built = await (await self.repositories(image.repository)).platforms(image.digest or "")
        if not built:
            return None
        why = await self._why_unfit(image, built)
        if not why and not any(map(self.placement.allows, built)):
            why = f"is built only for {_names(built)}, which the pod's node selector excludes"
        return HoldReason("PlatformMissing", f"{image.tag} {why}") if why else None

    async def _why_unfit(self, image: ImageRef, built: Collection[Platform]) -> str:
        def lacking(needed: Iterable[Platform]) -> list[Platform]:
            return [each for each in needed if self.placement.allows(each) and not each.can_run_any(built)]

        if self.configured:
            missing = lacking(self.configured)
            return f"lacks {_names(missing)}, which `platforms` lists" if missing else ""
        on_nodes = await self.nodes.platforms_for(self.placement) if self.nodes else frozenset()
        if not on_nodes:
            missing = lacking(await self._running_platforms(image))
            advice = "if no node needs that, set `platforms`"
            return f"lacks {_names(missing)}, which the running image has; {advice}" if missing else ""
        missing = lacking(on_nodes)
        if missing and (in_use := await self._running_platforms(image)):
            missing = lacking(each.raised_to(in_use) for each in missing)
            # The pod does without a platform today if its running image lacks that too.
            if len(missing) < len(on_nodes):
                missing = [each for each in missing if each.can_run_any(in_use)]
        return f"lacks {_names(missing)}, which some of the pod's nodes have" if missing else ""

    async def _running_platforms(self, candidate: ImageRef) -> Collection[Platform]:
        """Empty if they are unknown."""
        return await about_running(self.running, candidate, self.repositories, Repository.platforms) or ()


def _names(platforms: Iterable[Platform]) -> str:
    return ", ".join(sorted(map(str, platforms))[:10])
