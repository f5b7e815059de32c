"""What each button would touch, and the sending of it, by the same code as the commands."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from http import HTTPStatus
from typing import Literal, NamedTuple

from updater.commands import controls
from updater.commands.install import Install, find_workload
from updater.commands.requests import (
    PlannedRequest,
    Selector,
    confirmation,
    for_release,
    plan_request,
    send_request,
    why_paused,
)
from updater.commands.results import result_of
from updater.kube.api import ApiError
from updater.ledger.controls import Control
from updater.ledger.entries import Entry
from updater.ledger.image_diff import ImageDiff
from updater.ledger.ledger import Ledger
from updater.model import request
from updater.model.errors import UpdaterError
from updater.model.image import ImageRef, parse_image
from updater.model.policy_ids import describe_scope
from updater.model.request import Requester
from updater.model.workload import Key, Workload
from updater.status.containers import ContainerView
from updater.status.overview import counted, diffs_of, row_id
from updater.ui.buttons import LABELS, Target, Verb, blocks_on, pauses_over, releases_in
from updater.ui.search import matching

_EFFECTS: dict[Verb, str] = {
    "approve": "The release goes ahead when maintenance is open. A canary is promoted.",
    "now": "This opens maintenance for one update, within the hour. A freeze, minAge and after still hold.",
    "retry": "This lifts the hold, for these workloads alone. The release goes ahead when maintenance is open.",
    "rollback": "The release is taken back at once, also outside a window, and whatever it has done to the data.",
    "pause": "No update starts until the pause ends. Rollouts are still judged and rolled back.",
    "resume": "Updates go ahead again when maintenance is open.",
    "block": "The release is held under every policy, and its canaries are removed.",
    "unblock": "The release goes ahead when maintenance is open.",
}


class Line(NamedTuple):
    text: str
    kind: Literal["skipped", "current", "waiting", "problem"] = "skipped"
    """The section of `status` whose colour it has."""
    key: Key | None = None


class Answers(NamedTuple):
    """What the person has filled in."""

    who: Requester
    length: timedelta | None
    rollback: bool


@dataclass(slots=True)
class Action:
    verb: Verb
    subjects: Sequence[str] = ()
    """The policies or the releases, of a pause or a block. An empty name stands for all policies."""
    requests: list[tuple[PlannedRequest, Selector]] = field(default_factory=list)
    touches: list[Line] = field(default_factory=list)
    left_out: list[Line] = field(default_factory=list)
    diffs: Sequence[tuple[ContainerView, ImageDiff]] = ()
    is_sent: bool = False
    results: list[Line] = field(default_factory=list)
    awaited: dict[Key, tuple[str, Entry]] = field(default_factory=dict)
    """The requests that the daemon has yet to finish: the annotation, and the entry before it."""

    @property
    def title(self) -> str:
        if self.verb in {"pause", "resume"}:
            names = [describe_scope(each) for each in self.subjects]
        else:
            names = list(self.subjects) or [counted(len(self.touches), "workload")]
        return f"{LABELS[self.verb]}: {', '.join(names)}"

    @property
    def effect(self) -> str:
        return _EFFECTS[self.verb]


async def plan(install: Install, target: Target, fleet: Sequence[ContainerView]) -> Action:
    """Raises UpdaterError if there is nothing to do."""
    candidates = (each for each in matching(target.search, fleet) if target.workload in {None, each.key})
    views = [each for each in candidates if row_id(each) == target.row] if target.row else []
    if target.row and not views:
        raise UpdaterError("Nothing was sent, because this has changed since the page showed it. Look again.")
    match target.verb:
        case "pause" | "resume":
            return _plan_pause(install, target, views, fleet)
        case "block" | "unblock":
            return _plan_block(install, target, views, fleet)
        case verb:
            return await _plan_requests(install, verb, views)


def _plan_pause(
    install: Install, target: Target, views: Sequence[ContainerView], fleet: Sequence[ContainerView]
) -> Action:
    pauses = (each.policy for each in pauses_over(views, install.ledger.controls))
    of_row = {each.policy for each in views} if target.verb == "pause" else pauses
    policies = sorted(of_row) if views else [target.control]
    for each in policies:
        controls.check_policy_name(each)
    if not policies:
        raise UpdaterError("The pause has ended already.")
    covered = (
        each
        for each in fleet
        if any(each.is_under(name or None) or each.paused_under == name for name in policies)
    )
    touches = {each.key: Line(each.state.phrase, key=each.key) for each in covered}
    return Action(target.verb, policies, touches=[touches[each] for each in sorted(touches)])


def _plan_block(
    install: Install, target: Target, views: Sequence[ContainerView], fleet: Sequence[ContainerView]
) -> Action:
    ledger = install.ledger
    touches: dict[Key, str] = {}
    if target.verb == "block":
        releases = map(controls.read_release, releases_in(views) if views else [target.control])
        blocks = [controls.plan_block(ledger, Requester(), each, rollback=True) for each in releases]
    elif views:
        blocks = blocks_on(views, ledger.controls)
    else:
        blocks = controls.blocks_to_lift(ledger, controls.read_release(target.control))
    if not blocks:
        raise UpdaterError("It is no longer blocked." if target.verb == "unblock" else "It names no release.")
    for block in blocks:
        touches |= dict(_users_of(block, fleet))
        for user in controls.workloads_with(ledger, block) if target.verb == "block" else ():
            cannot = f", and a block can't take it back, because {user.no_rollback}" * bool(user.no_rollback)
            touches[user.key] = "its canary is removed" if user.is_canary else f"runs it{cannot}"
    lines = [Line(text, key=key) for key, text in sorted(touches.items())]
    return Action(target.verb, [each.image for each in blocks], touches=lines)


def _users_of(block: Control, fleet: Sequence[ContainerView]) -> Iterator[tuple[Key, str]]:
    for view in fleet:
        for text, words in ((view.offered, "is offered it"), (view.runs, "runs it")):
            if (image := parse_image(text)) and block.covers(image):
                yield view.key, words


async def _plan_requests(install: Install, verb: request.Verb, views: Sequence[ContainerView]) -> Action:
    async def one(view: ContainerView) -> None:
        release = view.runs if verb == "rollback" and view.can_roll_back else view.image
        selector = Selector(image=parse_image(release) if verb != "now" or view.new else None)
        try:
            kind = await install.kind_named(view.key.kind)
            workload = await find_workload(install.api, kind, view.key.name, view.key.namespace)
            action.requests.append((_request(install, verb, workload, selector), selector))
        except UpdaterError as error:
            action.left_out.append(Line(in_plain_words(error), "problem", view.key))

    action = Action(verb, diffs=() if verb == "rollback" else diffs_of(views))
    await asyncio.gather(*map(one, {each.key: each for each in views}.values()))
    action.requests.sort(key=lambda each: each[0].workload.key)
    action.touches = [Line(", ".join(each.images), key=each.workload.key) for each, _ in action.requests]
    if verb == "rollback":
        others = _on_the_same_lines(install.ledger, [each.workload for each, _ in action.requests])
        action.touches += [Line("goes back too, since it shares a line in Git", key=each) for each in others]
    if not action.requests:
        raise UpdaterError(action.left_out[0].text if action.left_out else "It names no workload.")
    return action


def _on_the_same_lines(ledger: Ledger, workloads: Sequence[Workload]) -> list[Key]:
    found: set[Key] = set()
    for state in map(ledger.state_of, workloads):
        batches = (
            each for update in ledger.sets.of([state.key]).values() for each in update.batches.values()
        )
        found.update(one.key for each in batches if state.latest in each.members for one in each.members)
    return sorted(found - {each.key for each in workloads})


def _request(install: Install, verb: request.Verb, workload: Workload, selector: Selector) -> PlannedRequest:
    return for_release(install.ledger, verb, plan_request(install.ledger, verb, workload), selector)


async def send(install: Install, action: Action, answers: Answers) -> None:
    """Fills in `action.results`. One refusal stops no other."""
    match action.verb:
        case "pause" | "resume" | "block" | "unblock":
            for subject in action.subjects:
                try:
                    await install.ledger.refresh_controls()
                    action.results += await _send_control(install, action.verb, subject, answers)
                except UpdaterError as error:
                    action.results.append(Line(in_plain_words(error), "problem"))
        case verb:
            await _send_requests(install, verb, action, answers.who)


async def _send_control(install: Install, verb: Verb, subject: str, answers: Answers) -> list[Line]:
    api, ledger, who = install.api, install.ledger, answers.who
    if verb == "pause":
        return [Line(await controls.pause(api, ledger, who, subject, answers.length))]
    if verb == "resume":
        done, left = await controls.resume(api, ledger, who, subject)
        return [Line(done), *(Line(each, "waiting") for each in left)]
    if verb == "unblock":
        return list(map(Line, await controls.unblock(api, ledger, who, [subject])))
    block = controls.plan_block(ledger, who, ImageRef.parse(subject), rollback=answers.rollback)
    await controls.write_controls(api, ledger, [block])
    users = sorted(controls.workloads_with(ledger, block))
    return [Line(f"{block}."), *(Line(each.under(block), "waiting", each.key) for each in users)]


async def _send_requests(install: Install, verb: request.Verb, action: Action, who: Requester) -> None:
    for shown, selector in action.requests:
        workload = shown.workload
        try:
            if _request(install, verb, workload, selector).images != shown.images:
                raise UpdaterError("nothing was sent, because its release has changed since it was shown")  # noqa: TRY301
            annotation = await send_request(install, verb, shown, who, force=False)
        except UpdaterError as error:
            action.results.append(Line(in_plain_words(error), "problem", workload.key))
        else:
            action.awaited[workload.key] = annotation, install.ledger.state_of(workload).entry
            action.results.append(Line(confirmation(verb, shown)))
    if action.awaited and (why := why_paused(install.ledger, verb, (each for each, _ in action.requests))):
        action.results.append(Line(why, "waiting"))


def follow(install: Install, action: Action) -> None:
    """Adds what has come of its requests, as `--wait` does."""
    for key, (annotation, before) in list(action.awaited.items()):
        state = install.ledger.state_of(Workload(*key, before.uid))
        if result := result_of(action.verb, annotation, before, state):  # type: ignore[arg-type]
            del action.awaited[key]
            action.results.append(Line(result.text, "current" if result.succeeded else "waiting", key))


def in_plain_words(error: UpdaterError) -> str:
    if not isinstance(error, ApiError) or not error.refused:
        return str(error)
    if error.status == HTTPStatus.UNAUTHORIZED:
        return "The cluster no longer accepts your login. Log in again, and restart `updater ui`."
    if error.status == HTTPStatus.FORBIDDEN and error.causes:
        return f"The cluster's rules don't allow this: {error.causes[0].message.rpartition('denied request: ')[2]}."
    if error.status == HTTPStatus.FORBIDDEN:
        return f"You are not allowed to do this, so ask the cluster's administrator. The API server said: {error}"
    return f"The API server refused this: {error}"
