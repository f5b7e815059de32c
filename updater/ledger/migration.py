"""Brings the ledger of an earlier release into today's format, when it is loaded. No other code knows those formats.

Formats 1 and 2 kept each rollout in its workload's entry. `upgrade` turns one ConfigMap into format 3 by itself,
with a set for each rollout. The members of a group or of a shared line lie in different ConfigMaps, so their sets
are marked with `part_of`, and `join` makes one of them.
"""

import contextlib
import json
import re
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from updater.ledger.changes import Change
from updater.ledger.entries import MAX_HISTORY, Entry
from updater.ledger.keys import SET
from updater.ledger.update_sets import Batch, UpdateSet
from updater.model.outcomes import NO_TRIGGER
from updater.model.request import LIFETIME
from updater.model.workload import PREFIX, Key

Json = dict[str, Any]

_PARTS = {
    "holds": {each: each for each in ("failed", "reverted", "stalled", "redeployed", "former_policies")},
    "requests": {each: each for each in ("approved", "retried", "requesters", "used_until")}
    | {"seen_requests": "seen", "used_requests": "used"},
    "deleted_pods": {"freed_for": "revision", "freed": "uids", "deleting": "unconfirmed"},
}
_REPLACED = {"rollout", "proposal", "applied", "failed_group", "enforced_blocks", "soaks", "decisions"}
_GONE = _REPLACED.union(*_PARTS.values())


def upgrade(values: Mapping[str, str], version: int) -> dict[str, str]:
    """The same values give the same result. One that can't be read is left as it is."""
    upgraded = dict(values)
    for name, text in values.items():
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            old = json.loads(text)
            entry, sets = from_format_2(from_format_1(old) if version == 1 else old)
            upgraded |= {f"{SET}{name}.{n}": each.encode() for n, each in enumerate(sets)}
            upgraded[name] = entry.encode()
    return upgraded


def refuse_unmigrated(entry: Entry) -> Entry:
    """An entry that `upgrade` had to leave is damaged, or its rollout and its holds would be lost unseen."""
    if entry.model_extra and entry.model_extra.keys() & _GONE:
        raise ValueError("it has an earlier format")
    return entry


def from_format_1(entry: Json) -> Json:
    """Format 2 only added fields, apart from how it sums up the pod's other images."""
    return entry | {"rollout": entry["rollout"] | {"other_images": None}} if "rollout" in entry else entry


def from_format_2(old: Json) -> tuple[Entry, list[UpdateSet]]:
    entry = {name: each for name, each in old.items() if name not in _GONE}
    for part, names in _PARTS.items():
        entry[part] = {new: old[name] for name, new in names.items() if name in old}
    # Format 1 didn't say for which verb an id was used, or that it had dropped records. Format 2 kept such values.
    entry["requests"]["used"] = {
        name: expires
        for used, expires in old.get("used_requests", {}).items()
        for name in ([used] if ":" in used else [f"{verb}:{used}" for verb in LIFETIME])
    }
    entry["is_history_cut"] = old.get("is_history_cut") or len(old.get("history", ())) >= MAX_HISTORY
    entry["holds"]["redeployed"] = {
        digest: _without(each, "generation") for digest, each in old.get("redeployed", {}).items()
    }
    entry["offered"] = {name: _offered(each, old) for name, each in old.get("decisions", {}).items()}
    entry["running"] = dict(_running(old))
    return Entry.model_validate(entry), [UpdateSet.model_validate(each) for each in _sets(old)]


def _offered(decision: Json, old: Json) -> Json:
    offered, hold = dict(decision), decision.get("hold")
    if decision.get("pending"):
        opens = f"the next window opens at {decision['next_window']}; " if "next_window" in decision else ""
        closed, _, reason = decision["reason"].partition(f"; {opens}")
        closed, reason = (closed, reason) if reason else ("", closed)
        offered |= {"closed": "" if closed == NO_TRIGGER else closed, "reason": reason}
    if hold in {"failed", "blocked"} and not decision.get("next_version"):
        offered["code"] = f"Runs{hold.title()}Release"
    elif hold == "reverted" and decision.get("image", "").partition("@")[2] in old.get("redeployed", {}):
        offered["code"] = "Redeployed"
    elif hold == "wave" and re.search("(failed|taken back|blocked) under", decision["reason"]):
        offered["code"] = "WaveFailed"
    elif decision["outcome"] == "Skipped" and decision["reason"].startswith(PREFIX):
        offered["code"] = "InvalidAnnotation"
    return offered


def _running(old: Json) -> Iterator[tuple[str, Json]]:
    """Format 2 had the image only in these cases. The first reconcile adds the rest."""
    for name in {*old.get("decisions", ()), *old.get("applied", ()), *old.get("soaks", ())}:
        decision, applied, soak = (
            old.get(each, {}).get(name, {}) for each in ("decisions", "applied", "soaks")
        )
        running = {"image": "" if applied.get("is_undone") else applied.get("change", {}).get("image", "")}
        if soak:
            clocks = {"healthy_since": soak.get("healthy_since")}
            running = {"image": soak["image"], "soak": _without(soak, "image", *clocks) | {"clocks": clocks}}
        if decision.get("hold") in {"failed", "blocked"} and not decision.get("next_version"):
            running |= {"image": running["image"] or decision.get("image", ""), "problem": decision["hold"]}
        elif re.search("the running image failed its rollout(?!.*healthy here)", decision.get("reason", "")):
            running["problem"] = "failed"
        if any(running.values()):
            yield name, running


def _sets(old: Json) -> Iterator[Json]:
    rollout, proposal, applied = old.get("rollout"), old.get("proposal"), old.get("applied", {})
    for at in sorted({each["at"] for each in applied.values()}):
        update = {name: each for name, each in applied.items() if each["at"] == at}
        done = _without(next(iter(update.values())), "at", "change", "is_undone") | {
            "phase": "done",
            "started": at,
            "finished": at,
            "changes": {name: each["change"] for name, each in update.items()},
            "undone": [name for name, each in update.items() if each.get("is_undone")],
            "has_run": any(each.get("has_run") or each.get("verdict") for each in update.values()),
        }
        # `updater rollback` left an update in both places.
        if not rollout or rollout["changes"].keys() != update.keys() or _images(rollout) != _images(done):
            yield _set(old, done)
    is_its_proposal = rollout and proposal and _images(rollout) == _images(proposal)
    if rollout:
        yield _set(old, rollout, proposal if is_its_proposal else None)
    if proposal and not is_its_proposal:
        phase = "leaving" if proposal.get("is_closing") or proposal.get("is_revert") else "proposed"
        proposed = _only(proposal, "policy", "changes", "git") | {"started": "1970-01-01T00:00:00Z"}
        yield {"part_of": ""} | _set(old, proposed | {"phase": phase}, proposal)


def _set(old: Json, rollout: Json, proposal: Json | None = None) -> Json:
    git, member = rollout.get("git", {}), _member(old, rollout, proposal)
    batch: Json = {"members": [member, *_members_on_its_line(member, git)], "review": git.get("merge", "")}
    if git:
        batch["target"] = "pull_request" if git.get("merge") else "commit"
    if proposal:
        batch["state"] = _without(proposal, "policy", "changes", "git", "is_closing", "pull_request")
        if pull := proposal.get("pull_request"):
            batch["state"]["pull_request"] = _without(pull, "head")
    update: Json = {"batches": {"0": batch}}
    if "writer" in git:
        batch["line"] = update["part_of"] = f"{Key(*git['writer'])} {min(_images(rollout))}"
        batch["is_writer"] = git["writer"] == old["key"]
    # Format 2 gave all builds of a moving tag one version. One that a newer build is replacing stands alone.
    is_rebuild = any(Change.model_validate(each).keeps_tag for each in rollout["changes"].values())
    has_newer = "rollout" in old or any("next_version" in each for each in old.get("decisions", {}).values())
    if not (group := rollout.get("group")) or (is_rebuild and has_newer and rollout["phase"] == "done"):
        return update
    name, version, keys = "/".join(group["key"][1:]), group["version"], group.get("members", ())
    # `failed_group` was never cleared, so only a rollback that is still under way fails the set.
    has_failed = member.get("verdict") == "failed" and rollout["phase"] != "done"
    return update | {
        "part_of": f"{name} {version} {is_rebuild} {zlib.crc32(str(keys).encode())}",
        "versions": {name: version},
        "order": [[key, 0] for key in keys],
        "failure": f"{version} failed on {Key(*old['key'])}" * has_failed,
    }


def _member(old: Json, rollout: Json, proposal: Json | None) -> Json:
    git, phase, protects = rollout.get("git", {}), rollout["phase"], rollout.get("no_rollback") or ""
    settings = _only(rollout, "timeout", "soak", "max_restarts", "on_delete")
    permission = _only(rollout, "trigger", "request", "requester")
    renamed = ("git", "why", "stalled", "no_rollback", "never_rollback")
    member = _without(rollout, *settings, *permission, *renamed)
    if rollout.get("never_rollback") or "rollback: false" in protects:
        settings["no_rollback"] = "policy"
    elif protects:
        settings["no_rollback"] = "init" if "init container" in protects else "volume"
    member |= {
        "key": old["key"],
        "uid": old["uid"],
        "group": rollout["group"]["key"][2] if "group" in rollout else "",
        "settings": settings | {"deploy_timeout": git.get("sync_timeout")},
        "permission": permission,
        "was_applied": git.get("was_sent", False) if git else "canary" not in rollout or phase == "rolling",
    }
    if git:
        pull = (proposal or {}).get("pull_request") or git.get("pull_request") or {}
        member["plan"] = _only(git, "repository", "branch", "edits", "labels")
        member["changes"] = {
            name: each | {"file": git["edits"][name]["file"]} for name, each in rollout["changes"].items()
        }
        member["receipt"] = {
            "destination": f"{git['branch']} of repository {git['repository']}",
            "commit": git.get("commit", ""),
            "pull_request": pull.get("url", ""),
            "proposed": (proposal or {}).get("announced", ()),
        }
    block = (old.get("enforced_blocks") or [""])[-1]
    if phase in {"reverting", "revert-pending", "recovering"}:
        has_failed = any(each.partition("@")[2] in old.get("failed", ()) for each in _images(rollout))
        member["verdict"] = "stalled" if rollout.get("stalled") else "failed" if has_failed else ""
        cause = f"Rollout{member['verdict'].title()}" if member["verdict"] else "Withdrawn"
        requester, why = permission.pop("requester", None), rollout.get("why", "")
        member["rollback"] = {"cause": cause, "why": why, "requester": requester, "block": block}
    elif block and phase == "done" and member.get("verdict") in {"failed", "stalled"}:
        member["rollback"] = {"cause": "Blocked", "why": "it is blocked", "block": block}
    return member


def _members_on_its_line(writer: Json, git: Json) -> Iterator[Json]:
    """Until the line was written, only the writer's entry named them, and without their UIDs."""
    sharers = git.get("sharers", ()) if writer["phase"] == "proposed" or "canary" in writer else ()
    for key in sorted({tuple(each["key"]) for each in sharers}):
        own = [each for each in sharers if tuple(each["key"]) == key]
        changes = {
            each["container"]: writer["changes"][each["writers_container"]] | {"previous": each["previous"]}
            for each in own
        }
        edits = {each["container"]: git["edits"][each["writers_container"]] for each in own}
        yield _without(writer, "canary", "clocks", "has_run", "verdict") | {
            "key": key,
            "uid": "",
            "policy": own[0]["policy"],
            "phase": "canary" if writer["phase"] == "starting" else writer["phase"],
            "changes": changes,
            "other_images": None,
            "plan": writer["plan"] | {"edits": edits},
        }


def join(sets: Mapping[str, UpdateSet]) -> Iterator[dict[str, UpdateSet | None]]:
    """The changes that join the marked sets. Each must be stored before the next, so that a crash loses no member."""
    marks = {name: dict(each.model_extra or {}) for name, each in sets.items()}
    parts: dict[str, list[str]] = {}
    for name in sorted(name for name in sets if "part_of" in marks[name]):
        parts.setdefault(marks[name]["part_of"] or _awaited_by(sets[name], sets) or name, []).append(name)
    joined = {names[0]: _joined([sets[each] for each in names]) for names in parts.values()}
    yield {name: each if each.batches else None for name, each in joined.items()}
    yield dict.fromkeys(each for names in parts.values() for each in names[1:])
    unmarked = {name: each.as_json() for name, each in joined.items() if each.batches}
    yield {
        name: UpdateSet.model_validate(
            _without(each, "part_of")
            | {"batches": {n: _without(batch, "line", "is_writer") for n, batch in each["batches"].items()}}
        )
        for name, each in unmarked.items()
    }


def _awaited_by(proposed: UpdateSet, sets: Mapping[str, UpdateSet]) -> str:
    """A pull request didn't name its group, but the members that had begun named its workload."""
    rollout = next(proposed.rollouts())
    tags = [each.image.partition("@")[0].rpartition(":")[2] for each in rollout.changes.values()]
    for each in sets.values():
        has_its_version = any(version in tag for version in each.versions.values() for tag in tags)
        if has_its_version and rollout.key in dict(each.order):
            return str((each.model_extra or {}).get("part_of", ""))
    return ""


def _joined(parts: list[UpdateSet]) -> UpdateSet:
    batches: dict[str, Batch] = {}
    for batch in sorted((each for part in parts for each in part.batches.values()), key=_is_not_writer):
        line = (batch.model_extra or {}).get("line") or f"{batch.members[0].key} {batch.members[0].digests}"
        first = batches.get(line, batch)
        # A member's own entry says more than the writer's.
        members = {each.key: each for each in first.members}
        members |= {each.key: each for each in batch.members if each.uid}
        batches[line] = first.replace(members=tuple(members.values()))
    return UpdateSet.model_validate(
        {
            "part_of": max((part.model_extra or {})["part_of"] for part in parts),
            "batches": {str(n): each for n, each in enumerate(batches.values())},
            "order": max(part.order for part in parts),
            "versions": {name: each for part in parts for name, each in part.versions.items()},
            "failure": max(part.failure for part in parts),
        }
    )


def _is_not_writer(batch: Batch) -> bool:
    return not (batch.model_extra or {}).get("is_writer")


def _images(rollout: Json) -> set[str]:
    return {each["image"] for each in rollout["changes"].values()}


def _only(values: Json, *names: str) -> Json:
    return {name: values[name] for name in names if name in values}


def _without(values: Json, *names: str) -> Json:
    return {name: each for name, each in values.items() if name not in names}
