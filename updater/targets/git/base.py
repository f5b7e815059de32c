"""What a commit and a pull request have in common: planning the edits, making them, and finding them on a branch."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from updater.git.branches import Branches, GoneError
from updater.git.tree import EditedTree
from updater.ledger.rollouts import Rollout
from updater.manifests.editing import Draft, states_in
from updater.manifests.edits import Edit
from updater.model.holds import HoldReason
from updater.model.outcomes import Updated
from updater.model.workload import Key, Workload
from updater.policy.policy import Policy
from updater.targets.git.plan import GitPlan
from updater.targets.git.planner import Planner
from updater.targets.git.syncs import Syncs
from updater.targets.status import Sync, WriteStatus
from updater.targets.target import Plan, Write


@dataclass(eq=False)
class GitTarget:
    branches: Branches
    planner: Planner
    syncs: Syncs

    async def plan(
        self, workload: Workload, policy: Policy, updates: Mapping[str, Updated]
    ) -> Plan | HoldReason:
        if policy.git is None:
            raise AssertionError(policy.name)
        return await self.planner.plan(
            workload, policy.git, {name: each.image for name, each in updates.items()}
        )

    async def sync(self, workload: Workload, rollout: Rollout) -> Sync:
        return await self.syncs.status(workload, rollout)

    async def request_sync(self, write: Write) -> Mapping[Key, str]:
        return await self.syncs.request_all(write)

    async def _on_branch(self, write: Write, plan: GitPlan, commit: str = "") -> WriteStatus:
        """Judges by the files, since a squash or a rebase changes the commit. `commit` is ours, if that is known."""
        try:
            head = await self.branches.head(plan.repository, plan.branch)
        except GoneError as error:
            return WriteStatus("lost", str(error))
        states = await asyncio.to_thread(states_in, head.tree, plan.edits.values())
        if "applied" in states if write.is_revert else states == {"absent"}:
            return WriteStatus("absent")
        if "absent" in states if write.is_revert else states == {"applied"}:
            # After a restart the commit is unknown, and the branch's head is one that holds the change.
            return WriteStatus("written", commit=commit or head.commit)
        files = ", ".join(sorted({each.file for each in plan.edits.values()}))
        return WriteStatus("lost", f"someone has moved or changed our value in {files}")


def write_edits(tree: EditedTree, edits: Iterable[Edit], *, is_revert: bool) -> bool:
    """Makes all of the edits or none, and returns whether a file changed. It blocks, so call it in a thread."""
    draft = Draft(tree)
    is_changed = draft.make(edits, is_revert=is_revert)
    draft.write_to(tree)
    return is_changed
