"""What is refused at the start, before a cluster is looked for."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.command import updater
from updater.model.errors import UpdaterError
from updater.observe.templates.formats import read_template
from updater.observe.templates.values import UnsupportedError

ITEM = {"a": [1, None, "é", {"a": 1.5}], "b": {"a": "x"}}
JSONPATH_PIECES = """{ } .a .b .. .* [ ] [0] [-1] [1:] [*] [?( )] @ == < 1 'a' "\\n" , \\ {range {end}"""
GO_PIECES = """{{ }} {{ }} .a .b . $ $x := ( ) | 1 "a" "%d" nil if range with else {{end}} index len eq slice printf"""


@pytest.mark.parametrize(
    ("text", "feature"),
    [
        ('{{define "a"}}b{{end}}', '"define"'),
        ('{{template "a" .}}', '"template"'),
        ('{{block "a" .}}b{{end}}', '"block"'),
        ("{{if false}}{{.a | js}}{{end}}", '"js"'),
        ('{{printf "%#v" .a}}', "printf's %#v"),
        ('{{printf "%[1]s" .a}}', "printf's %[1]s"),
        ("{{printf .a}}", "printf with a format that is not a string literal"),
        ("{{slice .a 1 2 3}}", "slice with 4 arguments"),
        ("{{1i}}", "the number 1i"),
    ],
)
def test_what_a_go_template_lacks_is_named(text, feature):
    with pytest.raises(UnsupportedError, match=re.escape(feature)):
        read_template("go-template", text, strict=False)


@pytest.mark.parametrize(
    ("output", "pieces", "around"),
    [("jsonpath", JSONPATH_PIECES, "{%s}"), ("go-template", GO_PIECES, "{{%s}}")],
)
@given(data=st.data())
def test_any_template_gives_text_or_a_sentence(output, pieces, around, data):
    text = around % " ".join(data.draw(st.lists(st.sampled_from(pieces.split()), max_size=8)))
    try:
        result = read_template(output, text, strict=False)(ITEM)
    except UpdaterError as error:
        result = str(error)

    assert isinstance(result, str)


@pytest.mark.parametrize(
    ("output", "text"), [("jsonpath-file", "{.b.a}\n"), ("go-template-file", "{{.b.a}}\n")]
)
def test_a_template_can_come_from_a_file(tmp_path, output, text):
    (tmp_path / "template").write_text(text)

    assert read_template(output, str(tmp_path / "template"), strict=False)(ITEM) == "x\n"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["-o=go-template", "-a={{call .a}}"], '"call", which is not supported'),
        (["--bulk"], "--bulk needs a command"),
        (["--pipe", "--workers=2", "-d=rm", "--", "cat"], "--pipe can't be used with --workers or --delete"),
        (["--names=true"], "--names needs --delete"),
        (["--workers=0"], "at least 1"),
        (["--timeout=5"], "--timeout: '5' is not a duration"),
        (["--once=perhaps"], "--once is true or false"),
        (["--filter={.a"], "is not {PATH}"),
        (["./script.sh"], "unexpected extra argument"),
    ],
)
def test_a_mistake_is_named(arguments, said):
    assert said in updater("observe", "cm", "--listen-addr=", *arguments, status=2).stderr
