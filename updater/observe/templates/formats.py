"""Builds a template renderer for each format that `--output` accepts."""

from collections.abc import Callable
from pathlib import Path

from updater.kube.resources import Object
from updater.observe.templates.go_template import GoTemplate
from updater.observe.templates.jsonpath import JsonPath
from updater.observe.templates.values import ExecutionError, MalformedError, from_bytes

Template = Callable[[Object], str]
"""Renders an object. Raises ExecutionError."""

_JSONPATH = ("jsonpath", "jsonpath-file", "jsonpath-as-json")
_GO = ("go-template", "go-template-file", "template", "templatefile", "gotemplate")
_TOO_DEEP = "the template is nested too deeply"


def read_template(output: str, text: str, *, strict: bool) -> Template:
    if output not in _JSONPATH + _GO:
        raise MalformedError(f"--output {output!r} is not one of {', '.join(_JSONPATH + _GO)}")
    try:
        source = from_bytes(Path(text).read_bytes()) if output.endswith("file") else text
        if output in _GO:
            return _without_recursion_errors(GoTemplate(source, strict=strict).render)
        path = JsonPath(source, strict=strict)
    except OSError as error:
        raise MalformedError(f"can't read the template {text}: {error.strerror}") from None
    except RecursionError:
        raise MalformedError(_TOO_DEEP) from None
    except MalformedError as error:
        raise MalformedError(f"{text!r} is not a valid {output}: {error}") from None
    return _without_recursion_errors(path.render_as_json if output == "jsonpath-as-json" else path.render)


def _without_recursion_errors(template: Template) -> Template:
    def render(item: Object) -> str:
        try:
            return template(item)
        except RecursionError:
            raise ExecutionError(_TOO_DEEP) from None

    return render
