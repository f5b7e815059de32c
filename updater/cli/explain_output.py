"""Prints an explanation for a person: the verdict first, and then how it came about."""

import re
from collections.abc import Iterator, Sequence

from rich.text import Text

from updater.cli.lines import wrap
from updater.cli.summary import INDENT
from updater.cli.terminal import colour_of, console
from updater.model.image import short_digest, with_short_digest
from updater.model.kinds import kind_name
from updater.model.record import part_of
from updater.model.text import printable
from updater.reconcile.explanation import ContainerExplanation, Explanation, GateAnswer
from updater.status.containers import outcome_text

_STYLES = {"pass": "green", "owns": "green", "hold": "yellow", "error": "red", "later": "dim", "no": "dim"}
# Gates are named after their holds, and "pass failed" would be a riddle.
_CONDITIONS = {
    "blocked": "not blocked",
    "state": "ledger readable",
    "failed": "not failed",
    "reverted": "not reverted",
    "stalled": "not stalled",
    "age": "minAge",
    "wave": "rollout.after",
    "render": "renders",
    "images": "its images pass",
    "major": "no stateful kind changes its major version",
    "pause": "not paused",
    "unproven": "no safer workload goes first",
    "concurrency": "a free slot",
}
_MARK_WIDTH = 7
_COMMAND = re.compile(r"`[^`]*`")

_Line = tuple[str, str]
"""A mark such as `pass`, which may be empty, and the text after it."""


def print_explanation(explanation: Explanation) -> None:
    out = console()
    kind = kind_name(explanation.api_group, explanation.kind)
    out.print(printable(f"{kind} {explanation.namespace}/{explanation.name}"), style="bold")
    for line in _section("warning", [("", each) for each in explanation.warnings], out.width):
        out.print(line, style="yellow", soft_wrap=True)
    for each in explanation.containers:
        outcome = each.status.get("outcome", "not selected")
        outcome = outcome_text(outcome, each.status.get("hold"), each.status.get("pending"))
        title = printable(f"{part_of(kind).capitalize()} {each.container}: ")
        out.print()
        out.print(Text.assemble((title, "bold"), (outcome, colour_of(outcome))))
        for label, lines in _sections(each).items():
            for line in _section(label, lines, out.width):
                out.print(line, soft_wrap=True)


def _sections(container: ContainerExplanation) -> dict[str, list[_Line]]:
    tags: list[_Line] = []
    for tag in container.tags:
        detail = short_digest(tag.digest) if tag.digest else tag.note
        tags += [("", f"{tag.tag} ({detail})"), *_gate_lines(tag.gates)]
    return {
        "runs": [("", with_short_digest(container.running))],
        "why": [("", container.status.get("reason", "no policy selects it"))],
        "next": [("", f"at {each.at}: {each.what}" if each.at else each.what) for each in container.next],
        "changes": [("", each) for each in container.changes],
        "policies": [
            ("owns", f"{each.policy} {each.reason}") if each.owns else ("no", f"{each.policy}: {each.reason}")
            for each in container.policies
        ],
        "tags": tags,
        "gates": list(_gate_lines(container.gates)),
    }


def _gate_lines(gates: Sequence[GateAnswer]) -> Iterator[_Line]:
    """Gates with the same answer and nothing to add share a line."""
    yield from ((each.answer, f"{each.gate}: {each.reason}") for each in gates if each.reason)
    bare = [each for each in gates if not each.reason]
    for answer in ("pass", "later"):
        if names := [_CONDITIONS.get(each.gate, each.gate) for each in bare if each.answer == answer]:
            yield answer, ", ".join(names)


def _section(label: str, lines: Sequence[_Line], width: int) -> Iterator[Text]:
    for number, (mark, text) in enumerate(lines):
        indent = INDENT + _MARK_WIDTH * bool(mark)
        # A command stays on one line, so that it can be copied.
        glued = _COMMAND.sub(lambda found: found[0].replace(" ", "\0"), printable(text))
        wrapped = wrap(glued, max(width - indent, 20))
        yield Text.assemble(
            (f"  {'' if number else label}".ljust(INDENT), "dim"),
            (mark.ljust(indent - INDENT), _STYLES.get(mark, "")),
            ("\n" + " " * indent).join(wrapped).replace("\0", " "),
        )
