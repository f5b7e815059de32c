"""Seeded runs of the checks in tests/fuzz, and the inputs that fuzzing has found."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz.targets import OBJECT, TARGETS
from updater.checks.prometheus import render_query
from updater.model.errors import UpdaterError
from updater.observe.templates.formats import read_template
from updater.registry.login import parse_challenges


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", TARGETS)
@given(data=st.data())
def test_a_damaged_input_passes_its_parsers_checks(name, data):
    target = TARGETS[name]
    text = data.draw(st.sampled_from(target.examples))
    start = data.draw(st.integers(0, len(text)))
    end = data.draw(st.integers(start, len(text)))
    new = data.draw(st.lists(st.sampled_from(target.pieces), max_size=8))
    target.check(text[:start] + "".join(new) + text[end:])


names = st.sampled_from(["realm", "scope", "service"])


@given(st.dictionaries(st.sampled_from(["bearer", "basic"]), st.dictionaries(names, st.text('a ,="\\:/'))))
def test_a_challenge_is_read_as_it_was_written(schemes):
    def quoted(value):
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'

    header = ", ".join(
        f"{scheme.title()} " + ",".join(f"{name}={quoted(value)}" for name, value in parameters.items())
        for scheme, parameters in schemes.items()
    )
    assert parse_challenges(header) == schemes


@given(st.from_regex(r"[a-z0-9][-.a-z0-9]{0,10}", fullmatch=True), st.sampled_from("\"'`"))
def test_a_name_in_a_query_is_escaped_only_in_a_regular_expression(name, quote):
    query = render_query('up{a="{name}",b=~"{name}"}'.replace('"', quote), "shop", name, [])
    assert query == f'up{{a="{name}",b=~"{name.replace(".", "[.]")}"}}'.replace('"', quote)


@pytest.mark.parametrize(
    ("output", "text", "reason"),
    [
        ("go-template", "{{" + "(" * 5000 + "}}", "nested too deeply"),
        ("go-template", "{{1" + "|not" * 5000 + "}}", "nested too deeply"),
        ("go-template", "{{" + "1'\\" * 1000, "is not closed"),
        ("jsonpath", "{r" * 100_000, "is not closed"),
        ("jsonpath", "{" + "..$" * 300 + "}", "can't follow another"),
        ("jsonpath", "{.a[" + "1" * 5000 + "]}", "is not an index"),
    ],
    ids=["parentheses", "pipes", "quotes", "braces", "descents", "digits"],
)
def test_a_huge_template_is_refused(output, text, reason):
    with pytest.raises(UpdaterError, match=reason):
        read_template(output, text, strict=False)(OBJECT)
