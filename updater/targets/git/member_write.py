"""One member's write, as the code that reads Argo CD's and Flux's objects needs to know it."""

import asyncio
import json
import re
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from updater.git.branches import Branches
from updater.ledger.rollouts import Rollout
from updater.manifests.editing import State, states_in
from updater.manifests.remote import same_remote, without_credentials
from updater.model.chart import ChartSource
from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.model.workload import Workload
from updater.net.cache import SingleFlightCache
from updater.targets.git.plan import GitPlan, SyncPlan

_MAX_QUOTED = 300
_COMMIT = re.compile(r"[0-9a-f]{40}$")


@dataclass(frozen=True, slots=True)
class MemberWrite:
    workload: Workload
    rollout: Rollout
    plan: SyncPlan
    branches: Branches
    cache: SingleFlightCache

    @property
    def is_revert(self) -> bool:
        return self.rollout.is_rolling_back

    @property
    def is_in_place(self) -> bool:
        return self.rollout.is_in_place(self.workload)

    @property
    def migration(self) -> Literal["", "done"]:
        """By the render alone, for when no sync's result shows the hooks."""
        has_early_hook = (
            "before" in self.rollout.chart.hooks if self.rollout.chart else self.plan.has_early_hook
        )
        return "done" if has_early_hook and self.is_in_place else ""

    @property
    def has_charts_images(self) -> bool:
        """Whether a workload has an image that none had before the chart's update."""
        chart = self.rollout.chart
        brought = {each.image for each in chart.images} - set(chart.known_images) if chart else set()
        return any(each.image in brought for owner in self.workload.pod_owners for each in owner.containers)

    @property
    def branch(self) -> str | None:
        return self.plan.branch if isinstance(self.plan, GitPlan) else None

    @property
    def chart(self) -> tuple[ChartSource, ImageRef] | None:
        """Its place and its new version, if an object in the cluster holds that."""
        sources = ((self.workload.chart(name), each) for name, each in self.rollout.changes.items())
        return next(((one, ImageRef.parse(each.image)) for one, each in sources if one and one.holder), None)

    def is_written_to(self, url: str, branch: str) -> bool:
        if not isinstance(self.plan, GitPlan):
            return False
        remote = self.branches.remotes.get(self.plan.repository)
        return (
            remote is not None and same_remote(remote.settings.url, url) and branch in {"", self.plan.branch}
        )

    def container_of(self, images: Any) -> str:
        """The container whose new image is among these, if any."""
        changes = () if self.rollout.chart else self.rollout.changes.items()
        return next(
            (name for name, each in changes if any(each.is_in_place(str(one)) for one in images or ())), ""
        )

    def is_in_values(self, values: Any) -> bool:
        """Whether inline values, from an object in the cluster, have the release."""
        if not isinstance(self.plan, GitPlan) or self.rollout.chart:
            return bool(self.chart and self.chart[0].names(self.chart[1]))
        text = json.dumps(values)
        written = (
            value.new for edit in self.plan.edits.values() for value in edit.values if value.new != value.old
        )
        return all(re.search(rf"(?<![\w.-]){re.escape(each)}(?![\w.-])", text) for each in written)

    async def is_in_commit(self, revision: Any) -> bool | None:
        """Whether a commit of our branch has the release. None if that can't be told."""
        if (commit := _COMMIT.search(str(revision))) is None or not isinstance(plan := self.plan, GitPlan):
            return None
        if commit[0] == self.rollout.receipt.commit:
            return not self.is_revert
        edits = [plan.edits[name] for name in self.rollout.changes]

        async def states() -> set[State]:
            tree = await self.branches.remote(plan.repository).tree(plan.branch, commit[0])
            return await asyncio.to_thread(states_in, tree, edits)

        try:
            found = await self.cache.get((commit[0], *(each.encode() for each in edits)), states)
        except CheckError:
            return None
        return True if "applied" in found else False if "absent" in found else None


quoted = partial(without_credentials, limit=_MAX_QUOTED)
"""Another tool's words."""
