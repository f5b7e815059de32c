"""The text of commits and pull requests. The members of one are all updated, or all reverted."""

import re
from collections.abc import Sequence

from updater.ledger.changes import Change
from updater.ledger.rollouts import Rollout
from updater.ledger.update_sets import Review
from updater.model.image import ImageRef, describe_versions
from updater.model.policy_ids import policy_name
from updater.model.record import part_of
from updater.model.text import excerpt

_MAX_SUBJECT_LENGTH = 72
# GitHub takes 65,536 characters.
_MAX_DETAILS_LENGTH = 55_000
_MAX_LINKED = 10
# A forge acts on these in a commit's message, and a squash makes the pull request's text one, code block and all.
_ACTIVE_TEXT = {
    re.compile(r"(?<![A-Za-z\d])@"): "(at)",
    re.compile(r"([#!]|\bGH-)(?=\d)", re.IGNORECASE): r"\1 ",
    re.compile(r"://"): "[:]//",
    re.compile(r"\b((?i:clos|fix|resolv|implement)\w*:?) +(?=(?i:issues? +)?[A-Z][A-Z\d_]*-\d)"): r"\1_",
    re.compile(r"\[(?=[^]]*(?:ci|skip))", re.IGNORECASE): "(",
}


def subject(members: Sequence[Rollout]) -> str:
    first, is_revert = members[0], members[0].is_rolling_back
    moves = sorted(
        {_move(change, is_revert=is_revert) for each in members for change in each.changes.values()}
    )
    verb = "Revert" if is_revert else "Update"
    scope = f"{len(members)} workloads" if members[1:] else f"{first.key.namespace}/{first.key.name}"
    full = f"{verb} {', '.join(moves)} in {scope}"
    is_too_long = len(full) > _MAX_SUBJECT_LENGTH and len(moves) > 1
    return f"{verb} {len(moves)} images in {scope}" if is_too_long else full


def commit_message(members: Sequence[Rollout]) -> str:
    return f"{subject(members)}\n\n{_details(members)}\n"


def pull_request_body(members: Sequence[Rollout], review: Review) -> str:
    is_revert = members[0].is_rolling_back
    if is_revert and review == "auto":
        advice = "The updater merges this as soon as the forge allows, at any hour."
    elif is_revert:
        advice = "The release stays in the cluster until you merge this."
    elif not all(change.verified_by for each in members for change in each.changes.values()):
        advice = "**Don't merge this.** The release is no longer trusted."
    elif review == "auto":
        advice = "The updater merges this in the next maintenance window, once its checks pass."
    else:
        advice = "Once you merge this, the updater follows the rollout."
    veto = " Close it to keep the release." if is_revert else " Close it to hold this release."
    # In a code block, text from a registry or a cluster can't mention anyone or add a link.
    details = _details(members, in_full=True).replace("`", "'")[:_MAX_DETAILS_LENGTH]
    links = "" if is_revert else _links(members)
    return f"```\n{details}\n```\n\n{links}{advice}{veto} If you push to its branch, the updater leaves it alone.\n"


def defused(text: str) -> str:
    """Keeps somebody's text from mentioning a person, closing an issue, becoming a link or skipping CI."""
    for active, harmless in _ACTIVE_TEXT.items():
        text = active.sub(harmless, text)
    return text


def _links(members: Sequence[Rollout]) -> str:
    changes = (
        change for each in sorted(members, key=lambda each: each.key) for change in each.changes.values()
    )
    links = {tuple(each.diff.links.items()): each for each in changes if each.diff and each.diff.links}
    items = [
        f"- `{_move(change, is_revert=False)[:100]}`: "
        + ", ".join(f"{label} <{url}>" for label, url in each)
        + "\n"
        for each, change in list(links.items())[:_MAX_LINKED]
    ]
    return "".join(items) + "\n" * bool(items)


def _move(change: Change, *, is_revert: bool) -> str:
    image = ImageRef.parse(change.image)
    old, new = describe_versions(ImageRef.parse(change.previous), image)
    return f"{'chart ' * bool(change.chart)}{image.path.rpartition('/')[2]} to {old if is_revert else new}"


def _details(members: Sequence[Rollout], *, in_full: bool = False) -> str:
    told: set[tuple[str, ...]] = set()
    return "\n\n".join(
        _details_of(each, told, in_full=in_full) for each in sorted(members, key=lambda each: each.key)
    )


def _details_of(rollout: Rollout, told: set[tuple[str, ...]], *, in_full: bool) -> str:
    """`told` has the changes that an earlier member has listed."""
    lines, rollback = [], rollout.rollback if rollout.is_rolling_back else None
    for name, change in rollout.changes.items():
        before, after = (change.image, change.previous) if rollback else (change.previous, change.image)
        trust = f"Verified by: {change.verified_by}" if change.verified_by else "No longer trusted"
        why = f"Because: {defused(rollback.why)}" if rollback else trust
        lines.append(
            excerpt(
                f"{rollout.key}, {part_of(rollout.key.kind)} {name} (policy {policy_name(rollout.policy)})",
                600,
            )
        )
        lines += [f"  {excerpt(each, 600)}" for each in (f"From: {before}", f"To: {after}", why)]
        changes = [] if rollback else _changes(change, in_full=in_full)
        if changes and (key := (change.image, *changes)) not in told:
            told.add(key)
            lines += ["  Changes:", *(f"    {each}" for each in changes)]
    return "\n".join(lines)


def _changes(change: Change, *, in_full: bool) -> list[str]:
    if change.chart:
        return list(map(defused, change.chart.lines))
    if (diff := change.diff) is None:
        return []
    return (
        list(map(defused, diff.lines))
        if in_full
        else list(filter(None, [diff.changes_url or diff.source_url, diff.brief]))
    )
