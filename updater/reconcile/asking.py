"""The sender's side of a request: checks that it makes sense, and names the digests that it is for."""

from updater.kube.api import Api
from updater.kube.kinds import KINDS
from updater.ledger.entries import Entry
from updater.model.errors import UpdaterError
from updater.model.image import ImageRef
from updater.model.request import Request, Verb
from updater.model.time import format_instant, system_clock
from updater.model.workload import PREFIX, Workload


async def ask(api: Api, verb: Verb, workload: Workload, entry: Entry, *, force: bool = False) -> str:
    """Says what was asked for. Raises UpdaterError if there is nothing to ask for."""
    images = [ImageRef.parse(each) for each in _images_for(verb, workload, entry)]
    digests = tuple(dict.fromkeys(each.digest or "" for each in images))
    request = Request.new(verb, workload.uid, system_clock(), digests, force=force)
    body = {"metadata": {"annotations": {PREFIX + verb: request.model_dump_json(exclude_defaults=True)}}}
    await api.patch(KINDS[workload.kind].resource, workload.namespace, workload.name, body)
    named = ", ".join(dict.fromkeys(map(str, images)))
    return {
        "now": f"Asked for one update of {workload.key}, until {format_instant(request.expires)}.",
        "approve": f"Approved {named} for {workload.key}. It goes ahead when maintenance is open.",
        "retry": f"Lifted the hold on {named} for {workload.key}. It goes ahead when maintenance is open.",
        "rollback": f"Asked to take {named} back from {workload.key}.",
    }[verb]


def _images_for(verb: Verb, workload: Workload, entry: Entry) -> list[str]:
    rollout, decisions = entry.rollout, entry.decisions.values()
    phase = rollout.phase if rollout else None
    in_flight = [each.image for each in rollout.changes.values()] if rollout else []
    if verb == "now":
        return []
    if verb == "rollback":
        if phase in {"reverting", "recovering"}:
            raise UpdaterError(f"{workload.key} is being rolled back already")
        last = entry.last_applied().items()
        images = in_flight or [
            each.change.image for name, each in last if each.change.digest in workload.image_of(name)
        ]
        if not images:
            raise UpdaterError(f"{workload.key} runs no update of ours that could be taken back")
        return images
    if verb == "approve" and phase in {"starting", "canary"} and rollout and rollout.canary:
        return in_flight
    holds = {"approval"} if verb == "approve" else {"failed", "reverted"}
    images = [each.image for each in decisions if each.hold in holds and each.image]
    if verb == "approve" and not images:
        # An approval may be given while the digest still ripens, or waits its turn.
        images = [each.image for each in decisions if each.hold in {"age", "wave", "rollout"} and each.image]
    if not images:
        stands = (
            "; ".join(f"{each.outcome}: {each.reason}" for each in decisions) or "no policy has selected it"
        )
        wanted = "waits for approval" if verb == "approve" else "is held as failed or reverted"
        raise UpdaterError(f"nothing on {workload.key} {wanted} ({stands})")
    return images
