"""Sends `now`, `approve`, `retry` or `rollback` as an annotation that names the digests it is for."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from updater.commands.install import Install, KindRemovedError
from updater.kube.api import ConflictError
from updater.kube.kinds.built_in import DEPLOYMENT
from updater.ledger.entries import Entry
from updater.ledger.ledger import Ledger
from updater.ledger.state import WorkloadState
from updater.model.errors import UpdaterError
from updater.model.holds import HoldRule
from updater.model.image import ImageRef, digest_of, parse_image
from updater.model.policy_ids import config_policy
from updater.model.request import LIFETIME, Request, Requester, Verb
from updater.model.time import format_instant, system_clock
from updater.model.workload import PREFIX, Workload

_ATTEMPTS = 5


class PlannedRequest(NamedTuple):
    workload: Workload
    images: list[str]
    """What it approves, retries or rolls back. Empty for a `now` that names no release."""


def plan_request(ledger: Ledger, verb: Verb, workload: Workload) -> PlannedRequest:
    """Raises UpdaterError if the request would have no effect."""
    find = {"approve": _to_approve, "retry": _to_retry, "rollback": _to_roll_back}.get(verb)
    workload = ledger.with_images(workload)
    images = find(ledger, ledger.state_of(workload)) if find else []
    return PlannedRequest(workload, list(dict.fromkeys(images)))


def for_release(ledger: Ledger, verb: Verb, planned: PlannedRequest, selector: "Selector") -> PlannedRequest:
    """Ties the request to the release that `--image` names. Raises UpdaterError if it would be for another."""
    if selector.image is None:
        return planned
    state = ledger.state_of(planned.workload)
    images = planned.images or list(dict.fromkeys(filter(digest_of, _coming(state))))
    if not (named := list(filter(selector.matches_image, images))):
        instead = f"would be for {', '.join(images)}" if images else "has no release to act on"
        raise UpdaterError(
            f"nothing was sent: `updater {verb}` on {state.key} {instead}, and not {selector.image}"
        )
    # A window, a canary and a rollback are for all of a workload's containers together.
    is_whole = verb in {"now", "rollback"} or bool(state.rollout and state.rollout.is_in_canary)
    return planned._replace(images=images if is_whole else named)


async def send_request(
    install: Install, verb: Verb, planned: PlannedRequest, requester: Requester, *, force: bool
) -> str:
    """Returns the annotation's text."""
    workload, digests = planned.workload, tuple(dict.fromkeys(map(digest_of, planned.images)))
    api, kind = install.api, await install.kind_named(workload.kind)
    request = Request.new(verb, workload.uid, system_clock(), digests, force=force)
    for attempt in range(1, _ATTEMPTS + 1):
        # A change of a Deployment's annotations raises its generation.
        generation = workload.generation + (kind is DEPLOYMENT)
        signature = {"reason": requester.reason, "generation": generation, "by": requester.user}
        text = request.model_copy(update=signature).model_dump_json(exclude_defaults=True)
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


def confirmation(verb: Verb, planned: PlannedRequest) -> str:
    key, named = planned.workload.key, ", ".join(planned.images)
    until = format_instant(system_clock() + LIFETIME["now"])
    return {
        "now": f"Asked for one update of {key}{f' to {named}' * bool(named)}, until {until}.",
        "approve": f"Approved {named} for {key}. It goes ahead when maintenance is open.",
        "retry": f"Lifted the hold on {named} for {key}. It goes ahead when maintenance is open.",
        "rollback": f"Asked to take {named} back from {key}.",
    }[verb]


def why_paused(ledger: Ledger, verb: Verb, plans: Iterable[PlannedRequest]) -> str:
    states = [ledger.state_of(each.workload) for each in plans]
    policies = {name for each in states for name in (*each.policies, *each.entry.holds.paused_under.values())}
    pause = ledger.controls.pause_of(policies, system_clock()) if policies and verb != "rollback" else None
    return f"{pause}; nothing is updated until `{pause.resume_command}`" if pause else ""


def _to_approve(_ledger: Ledger, state: WorkloadState) -> list[str]:
    if (rollout := state.rollout) and rollout.is_in_canary:
        return [each.image for each in rollout.changes.values()]
    # An approval may also be given early, while another hold is still on the digest.
    waiting = _held(state, lambda rule: rule.command == "approve")
    if images := waiting or _held(state, lambda rule: rule.takes_approval):
        return images
    raise UpdaterError(f"nothing on {state.key} waits for approval ({current_status(state.entry)})")


def _to_retry(ledger: Ledger, state: WorkloadState) -> list[str]:
    running, holds = {digest_of(each.image) for each in state.workload.containers}, state.entry.holds
    retryable = _held(state, lambda rule: rule.command == "retry")
    if images := [each for each in retryable if digest_of(each) not in running]:
        return images
    held_digests = {*holds.failed, *holds.reverted, *holds.stalled}
    # The current outcome may be about a newer release, with the held one behind it.
    for offered in (each for each in state.entry.offered.values() if each.image):
        repository = ImageRef.parse(offered.image or "").full_repository
        policies = dict.fromkeys([offered.policy, config_policy(offered.policy)])
        releases = [each for policy in policies for each in ledger.releases.of(policy, repository)]
        held = [each for each in releases if each.failed or each.digest in held_digests]
        held = [each for each in held if each.digest not in running]
        images += [str(ImageRef(each.repository, each.tag or None, each.digest)) for each in held[:1]]
    if images:
        return images
    holds_to_lift = "failed, reverted or stalled, or by a failed Job"
    raise UpdaterError(f"nothing on {state.key} is held as {holds_to_lift} ({current_status(state.entry)})")


def _to_roll_back(ledger: Ledger, state: WorkloadState) -> list[str]:
    if (latest := state.latest) and latest.is_rolling_back:
        raise UpdaterError(f"{state.key} is being rolled back already")
    if latest and (latest.is_in_flight or latest.updated_containers(state.workload)):
        for each in latest.changes.values() if latest.updated_containers(state.workload) else ():
            is_moving_tag = each.keeps_tag and not digest_of(each.previous)
            if is_moving_tag and not ledger.releases.digest_before(latest.policy, each):
                raise UpdaterError(
                    f"no pod of {state.key} showed which build of {each.previous} it had before; set the image yourself"
                )
        return [each.image for each in latest.changes.values()]
    raise UpdaterError(f"{state.key} runs no update of ours that could be taken back")


def _held(state: WorkloadState, matches: Callable[[HoldRule], bool]) -> list[str]:
    return [
        each.image for each in state.entry.offered.values() if each.rule and matches(each.rule) and each.image
    ]


def current_status(entry: Entry) -> str:
    statuses = [f"{each.outcome}: {each.whole_reason}" for each in entry.offered.values()]
    return "; ".join(statuses) or "no policy has selected it"


@dataclass(frozen=True, slots=True)
class Selector:
    """Every part that is given must match. Only workloads that a policy selects are chosen."""

    namespace: str | None = None
    labels: str = ""
    policy: str | None = None
    image: ImageRef | None = None

    async def workloads(self, install: Install) -> list[Workload]:
        known = install.ledger.states(None if self.namespace is None else {self.namespace})
        states = {
            each.key: each for each in known if each.policies and self.policy in {None, *each.policy_names}
        }
        found = []
        for name, namespace in sorted({key[:2] for key in states}):
            try:
                kind = await install.kind_named(name)
            except KindRemovedError:
                continue
            for item in await install.api.items(kind.resource, namespace, self.labels):
                workload = install.ledger.with_images(kind.read(item))
                state = states.get(workload.key)
                if state and any(map(self.matches_image, _images_of(workload, state))):
                    found.append(workload)
        return sorted(found, key=lambda each: (each.namespace, each.kind, each.name))

    def names_next_release(self, workload: Workload) -> bool:
        """Otherwise the image only picks the workload: it is a whole repository, or what the workload runs."""
        is_release = bool(self.image and (self.image.tag or self.image.digest))
        return is_release and not any(self.matches_image(each.image) for each in workload.containers)

    def matches_image(self, text: str) -> bool:
        """Without a tag and a digest, the selector's image stands for its whole repository."""
        if (wanted := self.image) is None:
            return True
        if (image := parse_image(text)) is None or image.full_repository != wanted.full_repository:
            return False
        return image.digest == wanted.digest if wanted.digest else wanted.tag in {None, image.effective_tag}


def _images_of(workload: Workload, state: WorkloadState) -> Iterator[str]:
    """What it runs, and what it waits for."""
    yield from (each.image for each in workload.containers)
    yield from _coming(state)


def _coming(state: WorkloadState) -> Iterator[str]:
    yield from (each.image for each in state.entry.offered.values() if each.image)
    yield from (each.image for each in (state.rollout.changes.values() if state.rollout else ()))
