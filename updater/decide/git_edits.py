"""Turns a decision's updates into edits of files in Git. An update that has no place there is not written."""

import asyncio
from dataclasses import replace

from updater.decide.decision import PolicyDecision
from updater.decide.finder import HoldReason
from updater.decide.locator import Locator
from updater.ledger.git_changes import GitChange
from updater.manifests.editing import plan_edit
from updater.manifests.place import NoPlaceError, OutOfSyncError, Place
from updater.model.errors import CheckError
from updater.model.outcomes import Updated
from updater.model.workload import Workload
from updater.policy.policy import GitSettings

_TAG_ONLY = (
    "the tag is written alone, because a digest could break the chart; the pods' digest is checked instead"
)


async def plan_edits(
    workload: Workload, decision: PolicyDecision, settings: GitSettings, locator: Locator
) -> PolicyDecision:
    try:
        places = {
            name: await _place(workload, name, each, settings, locator)
            for name, each in decision.updates.items()
        }
        branches = sorted({(each.repository, each.branch) for each in places.values()})
        if len(branches) > 1:
            raise NoPlaceError(
                "its images are set in several repositories or branches; give each a policy of its own"
            )
        tree = (await locator.branches.head(*branches[0])).tree
        edits = {
            name: await asyncio.to_thread(plan_edit, tree, places[name], each.image)
            for name, each in decision.updates.items()
        }
    except OutOfSyncError as error:
        return decision.held(HoldReason("sync", f"waits until the workload runs what Git holds: {error}"))
    except CheckError as error:
        reason = f"nothing is written to Git: {error}" if isinstance(error, NoPlaceError) else str(error)
        return decision.failed(reason)
    change = GitChange(
        repository=branches[0][0],
        branch=branches[0][1],
        edits=edits,
        sync_timeout=settings.sync_timeout.total_seconds(),
        merge=settings.merge,
        labels=settings.labels,
    )
    tag_only = [name for name, each in places.items() if not each.pins_digest]
    return replace(decision, git=change, places=places).with_note(_TAG_ONLY, tag_only)


async def _place(
    workload: Workload, container: str, update: Updated, settings: GitSettings, locator: Locator
) -> Place:
    place = await locator.find(workload, container, settings)
    if not place.pins_digest and update.next_version == update.current_version:
        raise NoPlaceError(
            f"only the digest would change, and {place.file} has no room for one; give the chart a digest value"
        )
    return place
