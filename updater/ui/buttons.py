"""Which actions a row or a notice offers. No I/O."""

import json
from collections.abc import Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel

from updater.ledger.controls import Control, Controls
from updater.model.image import parse_image
from updater.model.policy_ids import describe_scope, names_of
from updater.model.time import system_clock
from updater.model.workload import Key
from updater.status.containers import ContainerView
from updater.status.overview import Row, row_id
from updater.status.remedies import release_of
from updater.status.states import RUNS_A_BAD_RELEASE, SKIPPED

Verb = Literal["approve", "now", "retry", "rollback", "pause", "resume", "block", "unblock"]

LABELS: dict[Verb, str] = {
    "approve": "Approve",
    "now": "Update now",
    "retry": "Retry",
    "rollback": "Roll back",
    "pause": "Pause",
    "resume": "Resume",
    "block": "Block",
    "unblock": "Unblock",
}


class Target(BaseModel, extra="forbid"):
    """What a button is for. It names a row and not its workloads, which may be thousands."""

    verb: Verb
    row: str = ""
    search: str = ""
    workload: Key | None = None
    control: str = ""
    """Without a row: the policy or the release of a notice. Empty for all policies."""


class Button(NamedTuple):
    label: str
    about: str
    target: str
    """As JSON."""


def _button(verb: Verb, about: str, **target: object) -> Button:
    return Button(
        LABELS[verb],
        about,
        json.dumps({"verb": verb} | {name: each for name, each in target.items() if each}),
    )


PAUSE_ALL = _button("pause", "policies")._replace(label="Pause all")


def for_control(control: Control) -> Button:
    if control.image:
        return _button("unblock", control.image, control=control.image)
    return _button("resume", describe_scope(control.policy), control=control.policy)


def for_row(
    row: Row, controls: Controls | None, search: str = "", workload: Key | None = None
) -> list[Button]:
    """Without `controls`, the viewer can't read them, and so can't pause or block."""
    views, remedy = row.containers, row.first.state.remedy
    target = {"row": row_id(row.first), "search": search, "workload": workload}
    section, is_alone = row.first.state.section, workload is not None
    can_go_back = any(each.can_roll_back for each in views) and (
        is_alone or remedy == "rollback" or section == "current"
    )
    offered: dict[Verb, object] = {
        "approve": remedy == "approve",
        "now": remedy == "now" or (is_alone and section in {"waiting", "current"}),
        "retry": remedy == "retry",
        "rollback": can_go_back or (section == "rolling" and row.first.image),
    }
    about = f"{row.name} {row.first.new or row.first.old}".strip()
    buttons = [_button(verb, about, **target) for verb, is_offered in offered.items() if is_offered]
    if controls is None or row.first.state is SKIPPED:
        return buttons
    if pauses := pauses_over(views, controls):
        buttons.append(_button("resume", ", ".join(for_control(each).about for each in pauses), **target))
    else:
        buttons.append(_button("pause", f"policy {', '.join(row.policies)}", **target))
    if releases_in(views):
        buttons.append(_button("unblock" if blocks_on(views, controls) else "block", about, **target))
    return buttons


def pauses_over(views: Sequence[ContainerView], controls: Controls) -> list[Control]:
    names = {"", *(each.paused_under for each in views), *names_of(*{each.policy_id for each in views})}
    return [
        each for each in controls.pauses(system_clock()) if each.policy in names and controls.is_intact(each)
    ]


def blocks_on(views: Sequence[ContainerView], controls: Controls) -> list[Control]:
    images = [*filter(None, map(parse_image, {each.image for each in views}))] if controls.blocks else []
    return [each for each in controls.blocks if any(map(each.covers, images))]


def releases_in(views: Sequence[ContainerView]) -> list[str]:
    """As the suggested commands name them. A row whose check has failed may know only the image that runs."""
    named = (
        each
        for each in views
        if each.state.section == "current" or each.state in RUNS_A_BAD_RELEASE.values() or _is_about_new(each)
    )
    images = (parse_image(release_of(each)) for each in {each.image: each for each in named}.values())
    return sorted({str(each) for each in images if each and (each.tag or each.digest)})


def _is_about_new(view: ContainerView) -> bool:
    tag, _, digest = view.new.partition("@")
    image = parse_image(view.image) if view.new else None
    return (
        image is not None and (image.effective_tag or "") == tag and (image.digest or "").startswith(digest)
    )
