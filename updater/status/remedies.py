"""Builds the commands that deal with a row, quoted so that they are safe to paste into a shell."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from updater.ledger.state import WorkloadState
from updater.model.image import ImageRef, parse_image, release_name
from updater.model.policy_ids import names_of
from updater.model.text import printable
from updater.model.workload import Key
from updater.status.containers import ContainerView
from updater.status.overview import Row

Command = list[str]
"""Quoted words, each flag together with its value. A line may break between them."""

NEEDS_CONFIG = "needs the install's config file: add --config FILE, or set UPDATER_CONFIG"

_NAME_A_RELEASE = {"retry", "now"}


@dataclass(frozen=True, slots=True)
class Remedies:
    """The commands repeat the user's flags, so that they reach the cluster and the install that were shown."""

    flags: Sequence[str] = ()
    instance_flags: Sequence[str] = ()
    """`--instance`, which `explain` takes from its config."""
    config: str = ""
    """Empty if it isn't known. `explain` then takes it from the environment, or asks for it."""
    paused_policies: Sequence[str] = ("",)
    """The policy of each pause; an empty name stands for all."""

    def for_row(self, row: Row) -> list[Command]:
        first = row.first
        if others := dict.fromkeys(each.command for each in row.containers if each.command):
            return [[printable(each)] for each in others]
        match first.state.remedy:
            case "":
                return []
            case "rollback":
                # One by one, since a selector would also take the release from workloads where it is healthy.
                views = {each.key: each for each in row.containers if each.can_roll_back}
                commands = [
                    self.for_workload("rollback", key, release_of(each)) for key, each in views.items()
                ]
                return commands or [self.for_workload("explain", first.key)]
            case "resume":
                former = filter(None, (each.paused_under for each in row.containers))
                return self._resume([*{each.policy_id for each in row.containers}, *former])
            case "unblock":
                return [self._command("unblock", release_of(first) or "IMAGE")]
            case "approve" | "retry" | "now" as verb if len(row.keys) > 1:
                namespaces = {each.namespace for each in row.keys}
                where = ["-n", *namespaces] if len(namespaces) == 1 else ["-A"]
                return [
                    self._command(verb, "--image", release_of(first), "--policy", policy, *where)
                    for policy in row.policies
                ]
            case "approve":
                # With the digest, since a tag may be pushed again.
                return [self.for_workload("approve", first.key, first.image)]
            case verb:
                return [self.for_workload(verb, first.key, release_of(first) * (verb in _NAME_A_RELEASE))]

    def for_workload(self, verb: str, key: Key, release: str = "") -> Command:
        """With a `release`, the command refuses any other, however much later it is pasted."""
        words = [verb, f"{key.kind.lower()}/{key.name}", "-n", key.namespace, *flag_words(image=release)]
        if verb == "explain":
            return _quoted([*words, *flag_words(config=self.config), *self.flags])
        return self._command(*words)

    def for_page(self, state: WorkloadState, rows: Sequence[Row]) -> list[Command]:
        """Those that fit the workload in any state. A state that calls for a rollback has that command already."""
        commands = [self.for_workload(verb, state.key) for verb in ["explain"] * bool(rows) + ["history"]]
        latest, is_shown = state.latest, any(each.first.state.remedy == "rollback" for each in rows)
        if latest and not latest.is_rolling_back and not is_shown:
            change = next(iter(latest.changes.values()))
            release = release_name(ImageRef.parse(change.image), is_followed=change.keeps_tag)
            commands.append(self.for_workload("rollback", state.key, release))
        return commands

    def note_on(self, command: Command) -> str:
        """What must be added before it can be run."""
        return NEEDS_CONFIG if command[1:2] == ["explain"] and not self.config else ""

    def in_sentence(self, verb: str, *words: str) -> str:
        """For `resume`, the words are the policies that may be paused."""
        commands = [self._command(verb, *words)]
        if verb == "resume":
            commands = self._resume(words) or [self._command(verb)]
        return " with ".join(f"`{' '.join(each)}`" for each in commands)

    def _resume(self, policies: Sequence[str]) -> list[Command]:
        covering = {"", *names_of(*policies)}
        names = [each for each in self.paused_policies if each in covering]
        return [self._command("resume", *flag_words(policy=each)) for each in names]

    def _command(self, *words: str) -> Command:
        return _quoted([*words, *self.flags, *self.instance_flags])


def flag_words(**flags: object) -> list[str]:
    """The flags that have a value, as words of a command."""
    return [
        word for name, each in flags.items() if each for word in (f"--{name.replace('_', '-')}", str(each))
    ]


def release_of(status: ContainerView) -> str:
    image = parse_image(status.image)
    is_followed = "@" in status.new if status.new else status.may_follow_tag
    return release_name(image, is_followed=is_followed) if image else ""


def _quoted(words: Sequence[str]) -> Command:
    command = ["updater"]
    for word in (shlex.quote(printable(each)) for each in words):
        if command[-1].startswith("-") and " " not in command[-1] and not word.startswith("-"):
            command[-1] += f" {word}"
        else:
            command.append(word)
    return command
