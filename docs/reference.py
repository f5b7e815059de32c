"""Prints reference.md from the descriptions in the code. `make reference` stores it."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from datetime import timedelta
from enum import StrEnum
from typing import Any, Literal, NamedTuple, get_args, get_origin

import typer
from prometheus_client.metrics import MetricWrapperBase
from pydantic.fields import FieldInfo

from updater.cli.main import app
from updater.config.checks import CheckBlock, JobBlock
from updater.config.git import GitRepositoryBlock
from updater.config.kinds import KindBlock
from updater.config.maintenance import FreezeBlock, TriggerChoice
from updater.config.policy import PolicyBlock
from updater.config.rollout import RolloutBlock
from updater.config.schema import Config
from updater.config.select import Select
from updater.config.sources import Source
from updater.config.values import Block
from updater.config.verify import ValidatorChoice
from updater.model import outcomes
from updater.model.holds import HOLDS
from updater.model.record import OUTCOME_NAMES, Record
from updater.model.time import format_duration
from updater.observe.metrics import registry_of
from updater.observe.scripts import Stats
from updater.report.metrics import Metrics

SECTIONS: dict[type[Block], str] = {
    Config: "Top level",
    PolicyBlock: "Policy",
    Select: "Selection",
    Source: "Source",
    TriggerChoice: "Trigger",
    FreezeBlock: "Freeze",
    ValidatorChoice: "Validator",
    RolloutBlock: "Rollout",
    CheckBlock: "Check",
    JobBlock: "Job",
    GitRepositoryBlock: "Git repository",
    KindBlock: "Custom kind",
}
"""The blocks that have a table. Any other is listed in the table where it first occurs."""

REASON_CODES = {
    "Held": "JobsInterrupted",
    "RolloutFailed": """Crashed CannotStart NoProgress CheckBreached JobFailed ControllerFailed HookFailed
        SyncFailed Remediated WrongDigest RevertFailed StillUnhealthy""",
    "RolloutStalled": """NoProgress FailingBefore NoData JobCouldNotRun JobsInterrupted JobOverdue
        MigrationWaits MigratedOnly DigestUnknown NotDeployed SyncFailed SyncBlocked SyncNotFinished
        RevertWaits RevertRefused UndoneInCluster WriteLost StillUnhealthy""",
    "RolledBack": "RolloutFailed RolloutStalled SetFailed FailedElsewhere Blocked Requested Withdrawn",
    "RolledOut": "NoPods",
    "Skipped": """InvalidAnnotation CommitTag UnorderedBuilds RunByAnotherController ImageChanged
        CanaryChanged ProposalRejected WriteWithdrawn WorkloadDeleted""",
}
"""The code has no table of these. The others of `Held` are in the table of holds."""

_SHARED_BY = 4
"""A flag that this many commands have is described once."""

_PAGE = """\
<!-- Made by `make reference` from the descriptions in the code. Edit those, or docs/reference.py. -->
# Reference

[Config](#config), [outcomes](#outcomes), [holds](#holds), [audit records](#audit-records), [commands](#commands) and
[metrics](#metrics).

## Config

[config/](../config) has commented examples, and [a schema](../config/schema.json) for editors.

Paths are relative to the config file. Durations read like `90s`, `1h30m` or `7d`. Values are read as typed, so
`1.10` stays 1.10. One value may stand for a list, and a bare word for an empty block: `verify: unsigned`. An
unknown or duplicate key is an error. A config may have 2 MiB, and 200,000 values once its anchors are expanded.

{config}

## Outcomes

A decision is logged when it changes, and an action every time.

{outcomes}

## Holds

A `Held` record says why it waits. [`updater explain`](operations.md#why-isnt-this-updating) tells what happens next.

{holds}

## Audit records

Each line of the audit log has `timestamp`, `level` and `event`. For an outcome, `event` is `decision` or `action`;
otherwise it is the message. An outcome also has `api_group`, {always}.

These appear where they apply: {optional}. For a chart, `chart` replaces `container`.

- `trigger` is what allowed the action: a trigger's kind, `now`, `rollback`, `migration` or `merge`.
- `unresolved` marks a failure that the updater does no more about: `not-rolled-back` or `still-unhealthy`.
- `command` is an Argo CD or Flux command with which you can end a wait.
- `reason` is for people, and its wording may change. Programs read `reason_code`, which is a [hold's](#holds), one
  of those below, or else the outcome. A later release may add codes.

{codes}

A revert's `Proposed`, `Committed` and `SyncTerminated` have the codes of `RolledBack`. `MaintenanceNotTriggered` has
the code of its pending outcome.

## Commands

The exit status is 0 for success, 1 for a failure, and 2 for bad usage or a bad config. `kubectl updater` is the same
as `updater`, and `updater --install-completion` sets up your shell. Several commands share these flags:

{commands}

## Metrics

`updater run --listen` serves those named `updater_` at `/metrics`, and `updater observe` the others.

{metrics}
"""


class Entry(NamedTuple):
    """A row of a table."""

    name: str
    detail: str
    meaning: str


def _code(words: Iterable[object], separator: str = ", ") -> str:
    return separator.join(f"`{each}`" for each in words)


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ["-"] * len(head), *rows]
    return "\n".join("|" + "|".join(cell.replace("|", r"\|") for cell in each) + "|" for each in lines)


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for each in get_args(annotation):
        yield from _parts(each)


def _block_in(field: FieldInfo) -> type[Block] | None:
    classes = (each for each in _parts(field.annotation) if isinstance(each, type))
    return next((each for each in classes if issubclass(each, Block)), None)


def _default(field: FieldInfo) -> str:
    match field.default:
        case _ if field.is_required():
            return "required"
        case bool(value):
            return _code([str(value).lower()])
        case timedelta() as value:
            return _code([format_duration(value)])
        case list(values):
            return _code(values)
        case str() | int() as value if value:
            return _code([value])
    return ""


def _choices(field: FieldInfo, meaning: str) -> str:
    """Empty if the description and the default name them all, or they have a table of their own."""
    literals = (each for each in _parts(field.annotation) if get_origin(each) is Literal)
    words = get_args(next(literals, None))
    if all(each in meaning or each == field.default for each in words) or field.alias in {
        "outcomes",
        "holds",
    }:
        return ""
    return f"Values: {_code(words)}."


def _one_of(block: type[Block]) -> str:
    keys = [block.model_fields[name].alias for name in block.one_of]
    return f"Give one of {_code(keys)}." if len(keys) > 1 else ""


def _keys(block: type[Block], prefix: str, listed: dict[type[Block], str]) -> Iterator[Entry]:
    """`listed` has the key under which each inner block was listed."""
    for field in block.model_fields.values():
        key, inner = f"{prefix}{field.alias}", _block_in(field)
        text = field.description or (inner and inner.__doc__) or ""
        # `kubectl explain` shows no defaults, so a description may end with its own.
        meaning, _, stated = text.partition(" The default is ")
        default = _default(field) or stated.removesuffix(".")
        if inner and any(get_origin(each) is list for each in _parts(field.annotation)):
            key += "[]"
        if inner in SECTIONS:
            title = SECTIONS[inner]
            link = f"See [{title}](#{title.lower().replace(' ', '-')})."
            yield Entry(key, default, f"{field.description or ''} {link}".strip() if text else "")
        elif inner in listed:
            yield Entry(key, default, f"The same as `{listed[inner]}`.")
        else:
            more = _one_of(inner) if inner else _choices(field, meaning)
            yield Entry(key, default, meaning and f"{meaning} {more}".strip())
            if inner:
                listed[inner] = key
                yield from _keys(inner, f"{key}.", listed)


def keys_of(section: type[Block]) -> list[Entry]:
    """Keys that differ only in their block share a row."""
    rows: dict[Entry, list[str]] = {}
    for each in _keys(section, "", {}):
        rows.setdefault(each._replace(name=each.name.rpartition(".")[2]), []).append(each.name)
    return [row._replace(name=_code(names)) for row, names in rows.items()]


def _config() -> Iterator[str]:
    for block, title in SECTIONS.items():
        yield f"### {title}"
        yield f"{block.__doc__} {_one_of(block)}".strip()
        yield _table(["Key", "Default", "Meaning"], keys_of(block))


def outcome_entries() -> list[Entry]:
    """In the order of `OutcomeName`."""
    classes = {each.__name__: each.__doc__ for each in get_args(outcomes.Outcome)}
    return [Entry(_code([name]), "", (classes | outcomes.MEANINGS).get(name, "")) for name in OUTCOME_NAMES]


def _holds() -> Iterator[list[str]]:
    for code, rule in sorted(HOLDS.items(), key=lambda each: each[1].hold):
        yield [_code([rule.hold]), _code([code]), rule.label, rule.command and _code([rule.command])]


def commands() -> dict[str, Any]:
    """The subcommands of `updater`, by name."""
    root: Any = typer.main.get_command(app)
    return dict(root.commands)


def flags_of(command: Any) -> list[Entry]:
    """Its options, without the hidden ones."""
    entries = []
    for each in command.params:
        if each.param_type_name != "option" or each.hidden:
            continue
        value = each.metavar or "|".join(type(each.default) if isinstance(each.default, StrEnum) else ())
        has_default = not each.is_flag and each.default not in {None, "", "0", 0}
        default = "required" if each.required else _code([each.default] * has_default)
        meaning = each.help and each.help + f" Also read from `{each.envvar}`." * bool(each.envvar)
        entries.append(Entry(_code([f"{', '.join(each.opts)} {value}".strip()]), default, meaning or ""))
    return entries


def _commands_with(flag: Entry, flags: dict[str, list[Entry]]) -> str:
    having = [name for name, each in flags.items() if flag in each]
    others = [name for name in flags if name not in having]
    return _code(having) if len(having) < len(others) else f"All but {_code(others)}"


def _commands() -> Iterator[str]:
    head, by_name = ["Flag", "Default", "Meaning"], commands()
    flags = {name: flags_of(each) for name, each in by_name.items()}
    uses = Counter(flag for each in flags.values() for flag in each)
    shared = [flag for flag, count in uses.items() if count >= _SHARED_BY]
    yield _table([*head, "Commands"], ([*each, _commands_with(each, flags)] for each in shared))
    for name, command in by_name.items():
        arguments = [each.metavar for each in command.params if each.param_type_name == "argument"]
        yield f"### {_code([' '.join([name, *arguments])])}"
        yield command.help
        if own := [each for each in flags[name] if each not in shared]:
            yield _table(head, own)


def metric_entries() -> list[Entry]:
    """The daemon's, and then those of `updater observe`. Only a private name tells a metric's labels."""
    daemon = [each for each in vars(Metrics()).values() if isinstance(each, MetricWrapperBase)]
    found: list[tuple[Any, Any]] = [(family, each) for each in daemon for family in each.describe()]
    found += [(each, each) for each in registry_of(Stats()).collect() if each.name.startswith("observe_")]
    return [
        Entry(
            _code([family.name + "_total" * (family.type == "counter")]),
            _code(labelled._labelnames),  # noqa: SLF001
            family.documentation,
        )
        for family, labelled in found
    ]


def render() -> str:
    """The whole page."""
    return _PAGE.format(
        config="\n\n".join(_config()),
        outcomes=_table(["Outcome", "Meaning"], ((each.name, each.meaning) for each in outcome_entries())),
        holds=_table(["`hold`", "`reason_code`", "As `status` shows it", "Suggested command"], _holds()),
        always=_code(each.name for each in fields(Record) if each.default is not None),
        optional=_code(each.name for each in fields(Record) if each.default is None),
        codes=_table(
            ["Outcome", "Reason codes"],
            ((_code([name]), _code(each.split())) for name, each in REASON_CODES.items()),
        ),
        commands="\n\n".join(_commands()),
        metrics=_table(["Metric", "Labels", "Meaning"], metric_entries()),
    )


if __name__ == "__main__":
    sys.stdout.write(render())
