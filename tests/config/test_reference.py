"""docs/reference.md is made from the descriptions in the code."""

import re
from pathlib import Path

from docs import reference
from updater.model.holds import HOLDS

ROOT = Path(__file__).parents[2]


def test_the_stored_page_is_what_the_code_gives():
    assert (ROOT / "docs/reference.md").read_text() == reference.render(), "run `make reference`"


def test_everything_has_a_description():
    commands = reference.commands()
    entries = [
        *(key for section in reference.SECTIONS for key in reference.keys_of(section)),
        *(flag for command in commands.values() for flag in reference.flags_of(command)),
        *reference.outcome_entries(),
        *reference.metric_entries(),
    ]

    assert [each.name for each in entries if not each.meaning] == []
    assert [each for each in reference.SECTIONS if not each.__doc__] == []
    assert [name for name, each in commands.items() if not each.help] == []
    assert [code for code, each in HOLDS.items() if not each.label] == []


def test_each_listed_reason_code_is_one_that_the_code_has():
    source = "".join(each.read_text() for each in ROOT.glob("updater/**/*.py"))
    listed = {code for each in reference.REASON_CODES.values() for code in each.split()}

    assert listed - set(re.findall(r'"(\w+)[":]', source)) == set()
