"""What the Git targets store for each member of a batch."""

from typing import Self

from updater.ledger.rollouts import Rollout
from updater.ledger.stored import Stored
from updater.manifests.edits import Edit
from updater.model.image import ImageRef
from updater.model.workload import Key
from updater.targets.target import Write


class SyncPlan(Stored):
    """What it takes to follow a write through Argo CD or Flux."""

    owners: tuple[Key, ...] | None = None
    """The Application, Kustomization or HelmRelease that deploys it, then what deploys that. None if not looked up."""
    is_inline: bool = False
    """The values are in the owner's own manifest, so its parent must sync first."""
    last_sync: str = ""
    """Identifies the owner's last sync before the update, which says nothing of the release."""
    was_hook_failing: bool = False
    """A hook that runs after the workloads failed in that sync."""
    has_early_hook: bool = False
    """A hook that runs before the workload changes, or beside that, gets the new image too."""


class GitPlan(SyncPlan):
    """A member's `plan`. The edits hold the bytes for the revert too."""

    repository: str
    branch: str
    edits: dict[str, Edit]
    """By container."""
    labels: tuple[str, ...] = ()

    @classmethod
    def of_member(cls, rollout: Rollout) -> Self:
        """With the pins of its rollback."""
        plan = cls.model_validate(rollout.plan)
        pinned = {
            name: plan.edits[name].back_to(ImageRef.parse(each.previous), ImageRef.parse(each.image))
            for name, each in rollout.changes.items()
            if each.is_pinned
        }
        return plan.replace(edits=plan.edits | pinned) if pinned else plan

    @classmethod
    def of(cls, write: Write) -> Self:
        """The whole batch's, with each edit once."""
        plans = [cls.of_member(each) for each in write.members]
        edits = [
            plan.edits[name] for plan, each in zip(plans, write.members, strict=True) for name in each.changes
        ]
        is_whole = len(plans) == 1 and len(edits) == len(plans[0].edits)
        return plans[0] if is_whole else plans[0].replace(edits={each.encode(): each for each in edits})
