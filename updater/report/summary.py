"""Summarises many records in one short notification, with what still needs a person first."""

import re
from dataclasses import dataclass, field
from typing import Self

from updater.model.holds import HOLDS, USUAL_CODE
from updater.model.image import ImageRef, describe_versions, parse_image, release_name
from updater.model.policy_ids import describe_scope
from updater.model.record import FAILURE_OUTCOMES, NOT_ROLLED_BACK, STILL_UNHEALTHY, Record, describe_backup
from updater.model.text import excerpt, first_few
from updater.model.workload import Key

_MAX_GROUPS = 15
_MAX_NAMES = 5
_MAX_VERSIONS = 3
# Some services take 2,000 characters, title included.
_MAX_LENGTH = 1700
_MAX_TITLE = 200
_MAX_LINE = 400

_UNRESOLVED = {NOT_ROLLED_BACK: "not rolled back", STILL_UNHEALTHY: "still unhealthy after the rollback"}
_DOT_OF_A_DOMAIN = re.compile(r"(?<=\w)\.(?!(?:ya?ml|json|dump|sql|tar|t?gz|zst)\b)(?=[^\W\d_]{2})")
_START_OF_A_TAG = re.compile(r"<(?=\S)")


@dataclass(slots=True)
class _Group:
    example: Record
    keys: dict[Key, None] = field(default_factory=dict)
    moves: dict[str, None] = field(default_factory=dict)
    """Such as `1.0.0 → 1.1.0`. Workloads may come to one release from several."""


@dataclass(slots=True)
class Summary:
    """Records with the same outcome, policy and release of one image make one paragraph."""

    instance: str
    groups: dict[tuple[str | None, ...], _Group] = field(default_factory=dict)
    omitted: int = 0
    omitted_for_a_person: int = 0

    def __bool__(self) -> bool:
        return bool(self.groups)

    @property
    def has_problems(self) -> bool:
        return any(each.example.level != "info" for each in self.groups.values())

    @property
    def is_urgent(self) -> bool:
        return self.has_problems or any(_needs_a_person(each.example) for each in self.groups.values())

    @property
    def policies(self) -> set[str]:
        return {each.example.config_policy for each in self.groups.values()}

    def add(self, record: Record) -> None:
        # A rollback is about the release that it leaves. Without an image, only the reason tells records apart.
        release = record.previous_image if record.outcome == "RolledBack" else record.image
        about = (release,) if release else (record.next_version, record.reason)
        topic = (
            _what(record),
            record.policy,
            record.requested_by,
            record.command,
            record.step,
            record.backup,
            *about,
        )
        group = self.groups.setdefault(topic, _Group(record))
        group.keys[record.key] = group.moves[_move(record)] = None

    def merge(self, later: "Summary") -> Self:
        for topic, group in later.groups.items():
            merged = self.groups.setdefault(topic, group)
            merged.keys.update(group.keys)
            merged.moves.update(group.moves)
        self.omitted += later.omitted
        self.omitted_for_a_person += later.omitted_for_a_person
        return self

    def split(self) -> tuple["Summary", "Summary"]:
        """What fits in one message, and the rest."""
        first, rest, length = Summary(self.instance), Summary(self.instance), 0
        ordered = sorted(self.groups.items(), key=lambda each: _rank(each[1].example))
        for topic, group in ordered[:_MAX_GROUPS]:
            length += len(_paragraph(group, self.instance)) + 2
            (rest if first and length > _MAX_LENGTH else first).groups[topic] = group
        last, omitted = rest or first, [group for _, group in ordered[_MAX_GROUPS:]]
        last.omitted = self.omitted + sum(len(each.keys) for each in omitted)
        for_a_person = sum(len(each.keys) for each in omitted if _needs_a_person(each.example))
        last.omitted_for_a_person = self.omitted_for_a_person + for_a_person
        return first, rest

    def title(self) -> str:
        outcomes = dict.fromkeys(_what(each.example) for each in self._in_order())
        return excerpt(f"{self.instance}: {', '.join(outcomes)}", _MAX_TITLE)

    def body(self) -> str:
        paragraphs = [_paragraph(each, self.instance) for each in self._in_order()]
        if self.omitted:
            waiting = f", of which {self.omitted_for_a_person} need a person" * (
                self.omitted_for_a_person > 0
            )
            paragraphs.append(f"And {self.omitted} more{waiting}; see the audit log.")
        return "\n\n".join(paragraphs)

    def _in_order(self) -> list[_Group]:
        return sorted(self.groups.values(), key=lambda each: _rank(each.example))


def defused(text: str) -> str:
    """Keeps text from becoming a mention or a link in a chat. Apprise does that for only some services."""
    text = text.replace("@", " at ").replace("](", "] (").replace("://", "[:]//")
    return _DOT_OF_A_DOMAIN.sub("[.]", _START_OF_A_TAG.sub("< ", text))


def _needs_a_person(record: Record) -> bool:
    is_fault = (record.pending or record.outcome) in FAILURE_OUTCOMES
    rule = HOLDS.get(record.reason_code) or HOLDS[USUAL_CODE[record.hold]] if record.hold else None
    return bool(
        is_fault
        or record.unresolved
        or record.command
        or record.redeployed_by
        or (rule and rule.needs_a_person)
    )


def _rank(record: Record) -> tuple[bool, bool, int]:
    severity = ("error", "warning", "info").index(record.level)
    return not record.unresolved, not _needs_a_person(record), severity


def _what(record: Record) -> str:
    details = ", ".join(filter(None, [record.pending, record.hold, _UNRESOLVED.get(record.unresolved or "")]))
    return f"{record.outcome} ({details})" if details else record.outcome


def _move(record: Record) -> str:
    old, new = parse_image(record.previous_image), parse_image(record.image)
    if new and not old and record.next_version and record.next_version == record.current_version:
        old = ImageRef(new.repository, new.tag)
    versions = describe_versions(old, new) if old and new else (record.current_version, record.next_version)
    return " → ".join(filter(None, versions))


def _command(group: _Group, instance: str) -> str:
    record, image = group.example, parse_image(group.example.image)
    if record.command:
        return f"To let it go on, run `{record.command}`"
    if not image or (record.unresolved != NOT_ROLLED_BACK and record.hold != "approval"):
        return ""
    release = f"--image {release_name(image, is_followed=record.next_version == record.current_version)}"
    one, is_alone = f"{record.kind.lower()}/{record.name} -n {record.namespace}", len(group.keys) == 1
    if record.unresolved == NOT_ROLLED_BACK:
        # One by one, since a selector would also take the release from workloads where it is healthy.
        runs, others = (
            ("It still runs", "") if is_alone else ("They still run", ", and the same for the others")
        )
        rollback = f"updater rollback {one} {release} --instance {instance}"
        line = f"{runs} this release. Publish a fix, or run `{rollback}`{others}"
    else:
        where = "-A" if len({each.namespace for each in group.keys}) > 1 else f"-n {record.namespace}"
        chosen = f"{one} --image {image}" if is_alone else f"{release} --policy {record.policy} {where}"
        line = f"To let it go ahead, run `updater approve {chosen} --instance {instance}`"
    # A command that lost its end would choose other workloads.
    return (
        line if len(line) <= _MAX_LINE else f"`updater status --instance {instance}` has the command to run"
    )


def _code(text: str) -> str:
    """For names that must stay fit to copy. Their syntax has no room for a scheme or a mention."""
    return f"`{excerpt(text, _MAX_LINE // 2)}`"


def _reason(record: Record) -> str:
    """The only link that is kept in it is to our own pull request, on a forge that the config names."""
    text, link = record.reason_with_requester, record.pull_request
    return link.join(map(defused, text.split(link))) if link else defused(text)


def _paragraph(group: _Group, instance: str) -> str:
    record, image = group.example, parse_image(group.example.image)
    version = record.current_version if record.outcome == "RolledBack" else record.next_version
    scope = [describe_scope(record.policy)]
    scope += [f"{len(group.keys)} workloads"] * (len(group.keys) > 1)
    moves = defused(first_few([each for each in group.moves if each], _MAX_VERSIONS))
    lines = [
        " ".join(filter(None, [_what(record), defused(version or ""), f"({', '.join(scope)})"])),
        f"{_code(image.repository)} {moves}" if image else moves,
        # A pause or a block is about no workload.
        "" if record.kind == "ConfigMap" else defused(first_few(list(map(str, group.keys)), _MAX_NAMES)),
        _reason(record),
        # The reason ends with it, and may be cut.
        defused(describe_backup(record.backup)) * (len(_reason(record)) > _MAX_LINE),
        _command(group, instance),
    ]
    lines, changes = [excerpt(each, _MAX_LINE) for each in lines], _changes(group)
    # The command must not be cut for it.
    lines[-1:-1] = changes if sum(len(each) + 1 for each in (*lines, *changes)) <= _MAX_LENGTH else []
    return "\n".join(filter(None, lines))[:_MAX_LENGTH]


def _changes(group: _Group) -> list[str]:
    """They hold only our own words, and an address that has been checked."""
    record = group.example
    since = f", beside {defused(record.current_version or '')}" * (len(group.moves) > 1)
    brief = f"New image{since}: {record.image_changes or 'see'}" * bool(
        record.image_changes or record.changes_url
    )
    return [brief, record.changes_url or (f"Source: {record.source_url}" if record.source_url else "")]
