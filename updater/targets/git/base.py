"""What a commit and a pull request have in common: planning the edits, making them, and finding them on a branch."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from updater.git.branches import Branches, GoneError
from updater.git.tree import EditedTree
from updater.ledger.stored import Stored
from updater.manifests.editing import apply_edit, edit_state, plan_edit, undo_edit
from updater.manifests.edits import Edit
from updater.manifests.owner import Reader as ObjectReader
from updater.manifests.owner import sync_status
from updater.manifests.place import NoPlaceError, OutOfSyncError, Place
from updater.model.errors import CheckError
from updater.model.holds import HoldReason
from updater.model.outcomes import Updated
from updater.model.time import Clock
from updater.model.workload import Workload
from updater.policy.policy import GitSettings, Policy
from updater.targets.git.locator import Locator
from updater.targets.git.readers import ReaderFinder
from updater.targets.status import WriteStatus
from updater.targets.target import Plan, Reader, Write


class GitPlan(Stored):
    """A member's `plan`. The edits hold the bytes for the revert too."""

    repository: str
    branch: str
    edits: dict[str, Edit]
    """By container."""
    labels: tuple[str, ...] = ()

    @classmethod
    def of(cls, write: Write) -> Self:
        """The whole batch's, with each edit once."""
        plans = [cls.model_validate(each.plan) for each in write.members]
        edits = [
            plan.edits[name] for plan, each in zip(plans, write.members, strict=True) for name in each.changes
        ]
        is_whole = len(plans) == 1 and len(edits) == len(plans[0].edits)
        return plans[0] if is_whole else plans[0].replace(edits={each.encode(): each for each in edits})


@dataclass(eq=False)
class GitTarget:
    branches: Branches
    locator: Locator
    finder: ReaderFinder
    objects: ObjectReader
    clock: Clock

    async def plan(
        self, workload: Workload, policy: Policy, updates: Mapping[str, Updated]
    ) -> Plan | HoldReason:
        settings = _settings(policy)
        try:
            places = {
                name: await self._place(workload, name, each, settings) for name, each in updates.items()
            }
            repository, branch = _only_branch(places.values())
            tree = (await self.branches.head(repository, branch)).tree
            edits = {
                name: await asyncio.to_thread(plan_edit, tree, places[name], each.image)
                for name, each in updates.items()
            }
        except OutOfSyncError as error:
            return HoldReason("AwaitingSync", f"waits until the workload runs what Git holds: {error}")
        except NoPlaceError as error:
            raise CheckError(f"nothing is written to Git: {error}") from None
        return Plan(
            GitPlan(repository=repository, branch=branch, edits=edits, labels=settings.labels).as_json(),
            f"{branch} of repository {repository}",
            bool(settings.merge),
            {name: each.file for name, each in edits.items()},
            [name for name, each in places.items() if not each.pins_digest],
            {name: each.id for name, each in places.items()},
        )

    async def readers(self, workload: Workload, policy: Policy, container: str) -> Sequence[Reader]:
        place = await self.locator.find(workload, container, _settings(policy))
        return await self.finder.readers_of(place, workload, container, _settings(policy))

    async def _place(
        self, workload: Workload, container: str, update: Updated, settings: GitSettings
    ) -> Place:
        place = await self.locator.find(workload, container, settings)
        if not place.pins_digest and update.next_version == update.current_version:
            raise NoPlaceError(
                f"only the digest would change, and {place.file} has no room for one; give the chart a digest value"
            )
        return place

    async def _on_branch(self, write: Write, plan: GitPlan, commit: str = "") -> WriteStatus:
        """Judges by the files, since a squash or a rebase changes the commit. `commit` is ours, if that is known."""
        try:
            head = await self.branches.head(plan.repository, plan.branch)
        except GoneError as error:
            return WriteStatus("lost", str(error))
        states = await asyncio.to_thread(
            lambda: {edit_state(head.tree, each) for each in plan.edits.values()}
        )
        if "applied" in states if write.is_revert else states == {"absent"}:
            return WriteStatus("absent")
        if "absent" in states if write.is_revert else states == {"applied"}:
            # After a restart the commit is unknown, and the branch's head is one that holds the change.
            return WriteStatus("written", await self._why_overdue(write), commit or head.commit)
        files = ", ".join(sorted({each.file for each in plan.edits.values()}))
        return WriteStatus("lost", f"someone has moved or changed our value in {files}")

    async def _why_overdue(self, write: Write) -> str:
        for each in write.members:
            if each.is_pending and each.clocks.deadline and self.clock() >= each.clocks.deadline:
                try:
                    return await sync_status(self.objects, write.workloads[each.key])
                except CheckError as error:
                    return f"the status of its sync can't be read: {error}"
        return ""


def write_edits(tree: EditedTree, edits: Iterable[Edit], *, is_revert: bool) -> bool:
    """Makes all of the edits or none, and returns whether a file changed. It blocks, so call it in a thread.

    A revert skips a value that someone has changed since.
    """
    draft = EditedTree(tree)
    for edit in edits:
        if not is_revert:
            apply_edit(draft, edit)
        elif edit_state(draft, edit) == "applied":
            undo_edit(draft, edit)
    changed = {path: content for path, content in draft.edited.items() if content != tree.read(path)}
    for path, content in changed.items():
        tree.write(path, content)
    return bool(changed)


def _only_branch(places: Iterable[Place]) -> tuple[str, str]:
    first, *others = {(each.repository, each.branch) for each in places}
    if others:
        raise NoPlaceError(
            "its images are set in several repositories or branches; give each a policy of its own"
        )
    return first


def _settings(policy: Policy) -> GitSettings:
    if policy.git is None:
        raise AssertionError(policy.name)
    return policy.git
