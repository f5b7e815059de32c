"""What people did since the last pass: their requests, and updates of ours that they took back."""

from collections.abc import Iterable

from updater.ledger.entries import Rollout
from updater.model.image import digest_of
from updater.model.request import Request, Verb
from updater.model.workload import Workload
from updater.reconcile.visit import Visit

_MOST_DIGESTS = 10
_MOST_USED_REQUESTS = 20
_RECOVERY_SECONDS = 600


def adding(digests: tuple[str, ...], more: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*digests, *more]))[-_MOST_DIGESTS:]


def without(digests: tuple[str, ...], unwanted: Iterable[str]) -> tuple[str, ...]:
    gone = set(unwanted)
    return tuple(each for each in digests if each not in gone)


def request_for(visit: Visit, verb: Verb) -> Request | None:
    if not visit.workload.annotations:
        return None
    try:
        request = Request.on(visit.workload, verb, visit.clock())
    except ValueError as error:
        visit.troubles.append(str(error))
        return None
    return request if request and request.id not in visit.entry.used_requests else None


def use_up(visit: Visit, request: Request) -> None:
    now = visit.clock()
    used = [each for each in visit.entry.used_requests.items() if each[1] > now]
    visit.entry.used_requests = dict([*used, (request.id, request.expires)][-_MOST_USED_REQUESTS:])


def take_permissions(visit: Visit) -> None:
    """Approvals and retries move into the ledger, where they outlast the annotation."""
    entry = visit.entry
    if request := request_for(visit, "approve"):
        entry.approved = adding(entry.approved, request.digests)
        _accept(visit, "approve", request)
    if request := request_for(visit, "retry"):
        entry.retried = adding(entry.retried, request.digests)
        entry.reverted = without(entry.reverted, request.digests)
        _accept(visit, "retry", request)


def notice_reverts(visit: Visit) -> None:
    entry = visit.entry
    for name, applied in list(entry.applied.items()):
        in_flight = entry.rollout is not None and name in entry.rollout.changes
        if not in_flight and not runs(visit.workload, name, applied.change.digest):
            entry.reverted = adding(entry.reverted, [applied.change.digest])
            del entry.applied[name]


def take_rollback(visit: Visit) -> None:
    """Turns the rollout in flight round, or else starts to take the last update back."""
    entry, request = visit.entry, request_for(visit, "rollback")
    if request is None or (entry.rollout and entry.rollout.phase == "starting"):
        return
    _accept(visit, "rollback", request)
    rollout = entry.rollout or _last_update(visit)
    going_forward = rollout and rollout.phase in {"canary", "promoting", "rolling"}
    if rollout is None or not going_forward or not set(rollout.digests) <= set(request.digests):
        visit.troubles.append("`updater rollback` found its update gone already, and did nothing")
        return
    entry.reverted = adding(entry.reverted, rollout.digests)
    turned = {"phase": "reverting", "trigger": "rollback", "why": "a person asked for it"}
    entry.rollout = rollout.model_copy(update=turned)


def _last_update(visit: Visit) -> Rollout | None:
    if not (applied := visit.entry.last_applied()):
        return None
    return Rollout(
        policy=next(iter(applied.values())).policy,
        phase="rolling",
        changes={name: each.change for name, each in applied.items()},
        trigger="rollback",
        started=visit.clock(),
        generation=visit.workload.generation,
        timeout=_RECOVERY_SECONDS,
        soak=0,
    )


def runs(workload: Workload, container: str, digest: str) -> bool:
    """By digest, since an admission webhook may rewrite the repository."""
    return digest_of(workload.image_of(container)) == digest


def _accept(visit: Visit, verb: Verb, request: Request) -> None:
    use_up(visit, request)
    kind, namespace, name = visit.workload.key
    visit.reporter.log.message(
        "info",
        "request",
        verb=verb,
        kind=kind,
        namespace=namespace,
        name=name,
        digests=" ".join(request.digests),
    )
