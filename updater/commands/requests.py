"""Sends `now`, `approve`, `retry` or `rollback` as an annotation that names the digests it is for."""

from typing import NamedTuple

from updater.kube.api import Api, ConflictError
from updater.kube.kinds import KINDS
from updater.kube.kinds.deployment import DEPLOYMENT
from updater.ledger.entries import Entry
from updater.ledger.ledger import Ledger
from updater.model.errors import UpdaterError
from updater.model.image import ImageRef, digest_of
from updater.model.request import LIFETIME, Request, Verb
from updater.model.requester import Requester
from updater.model.time import format_instant, system_clock
from updater.model.workload import PREFIX, Workload
from updater.rollout import phases

_ATTEMPTS = 5


class PlannedRequest(NamedTuple):
    workload: Workload
    images: list[str]
    """What it approves, retries or rolls back. Empty for `now`."""


def plan_request(ledger: Ledger, verb: Verb, workload: Workload) -> PlannedRequest:
    """Raises UpdaterError if the request would have no effect."""
    entry = ledger.workloads.get(workload.key, workload.uid)
    find = {"approve": _to_approve, "retry": _to_retry, "rollback": _to_roll_back}.get(verb)
    return PlannedRequest(workload, list(dict.fromkeys(find(ledger, workload, entry))) if find else [])


async def send_request(
    api: Api, verb: Verb, planned: PlannedRequest, requester: Requester, *, force: bool = False
) -> str:
    """Returns the annotation's text."""
    workload, digests = planned.workload, tuple(dict.fromkeys(map(digest_of, planned.images)))
    kind, request = (
        KINDS[workload.kind],
        Request.new(verb, workload.uid, system_clock(), digests, force=force),
    )
    for attempt in range(1, _ATTEMPTS + 1):
        # A change of a Deployment's annotations raises its generation.
        generation = workload.generation + (kind is DEPLOYMENT)
        signed = request.model_copy(
            update={"reason": requester.reason, "generation": generation, "by": requester.user}
        )
        text = signed.model_dump_json(exclude_defaults=True)
        metadata = {"annotations": {PREFIX + verb: text}, "resourceVersion": workload.resource_version}
        try:
            await api.patch(
                kind.resource, workload.namespace, workload.name, {"metadata": metadata}, metadata=True
            )
            break
        except ConflictError:
            item = await api.get(kind.resource, workload.namespace, workload.name)
            if item is None or attempt == _ATTEMPTS:
                raise
            workload = kind.read(item)
    return text


def confirmation(ledger: Ledger, verb: Verb, planned: PlannedRequest, *, force: bool) -> str:
    key, named = planned.workload.key, ", ".join(planned.images)
    status = current_status(ledger.workloads.get(key, planned.workload.uid))
    until = format_instant(system_clock() + LIFETIME["now"])
    limits = "" if force else "A freeze, minAge and after still hold without --force. "
    return {
        "now": f"Asked for one update of {key}, until {until}. {limits}So far: {status}",
        "approve": f"Approved {named} for {key}. It goes ahead when maintenance is open.",
        "retry": f"Lifted the hold on {named} for {key}. It goes ahead when maintenance is open.",
        "rollback": f"Asked to take {named} back from {key}.",
    }[verb]


def _to_approve(_ledger: Ledger, workload: Workload, entry: Entry) -> list[str]:
    if (rollout := entry.rollout) and phases.is_in_canary(rollout):
        return [each.image for each in rollout.changes.values()]
    # An approval may also be given early, while another hold is still on the digest.
    if images := _held(entry, "approval") or _held(
        entry, "age", "wave", "rollout", "stalled", "paused", "group"
    ):
        return images
    raise UpdaterError(f"nothing on {workload.key} waits for approval ({current_status(entry)})")


def _to_retry(ledger: Ledger, workload: Workload, entry: Entry) -> list[str]:
    running = {digest_of(each.image) for each in workload.containers}
    if images := [
        each for each in _held(entry, "failed", "reverted", "stalled") if digest_of(each) not in running
    ]:
        return images
    # The current outcome may be about a newer release, with the held one behind it.
    for decision in entry.decisions.values():
        releases = (
            ledger.releases.of(decision.policy, ImageRef.parse(decision.image).full_repository)
            if decision.image
            else []
        )
        held = [
            each
            for each in releases
            if each.failed or each.digest in (*entry.failed, *entry.reverted, *entry.stalled)
        ]
        held = [each for each in held if each.digest not in running]
        images += [str(ImageRef(each.repository, each.tag or None, each.digest)) for each in held[:1]]
    if images:
        return images
    raise UpdaterError(
        f"nothing on {workload.key} is held as failed, reverted or stalled ({current_status(entry)})"
    )


def _to_roll_back(_ledger: Ledger, workload: Workload, entry: Entry) -> list[str]:
    if phases.is_rolling_back(entry.rollout):
        raise UpdaterError(f"{workload.key} is being rolled back already")
    if entry.rollout:
        return [each.image for each in entry.rollout.changes.values()]
    last = entry.last_applied().items()
    if images := [
        each.change.image for name, each in last if each.change.is_in_place(workload.image_of(name))
    ]:
        return images
    raise UpdaterError(f"{workload.key} runs no update of ours that could be taken back")


def _held(entry: Entry, *holds: str) -> list[str]:
    return [each.image for each in entry.decisions.values() if each.hold in holds and each.image]


def current_status(entry: Entry) -> str:
    return (
        "; ".join(f"{each.outcome}: {each.reason}" for each in entry.decisions.values())
        or "no policy has selected it"
    )
