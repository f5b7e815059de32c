"""Lists the public interface as lines of text, so that a release's can be compared with today's."""

import inspect
import json
from pathlib import Path
from typing import get_args

import typer

import updater
from updater.cli.main import app
from updater.ledger.controls import controls_name
from updater.ledger.shard import LEDGER_LABEL
from updater.ledger.team_status import team_status_name
from updater.ledger.waves import WaveResult
from updater.model.holds import Hold
from updater.model.record import OUTCOME_NAMES, Record
from updater.report.metrics import Metrics
from updater.status.history import FIELDS

ROOT = Path(__file__).parents[2]

# The classes of which the manual calls only some members public.
MEMBERS = {"Cluster": ["connect", "workload"]}
ARGUMENTS = {"Workload": 5, "Cluster": 0}
METHODS = ["get_version", "offer", "verify", "is_open", "next_opening", "parse"]


def library():
    for name in updater.__all__:
        public = getattr(updater, name)
        if not inspect.isclass(public):
            yield f"library {name} = {' | '.join(sorted(each.__name__ for each in get_args(public)))}"
            continue
        yield f"library {name}"
        if not issubclass(public, Exception) and not getattr(public, "_is_protocol", False):
            yield from _arguments(name, public, ARGUMENTS.get(name))
        for method in MEMBERS.get(name, METHODS):
            if hasattr(public, method):
                yield from _arguments(f"{name}.{method}", getattr(public, method))


def _arguments(name, function, limit=None):
    parameters = list(inspect.signature(function).parameters.values())[:limit]
    for position, each in enumerate(parameters):
        if not each.name.startswith("_"):
            place = "keyword" if each.kind is each.KEYWORD_ONLY else position
            yield f"library {name}({each.name}) {place}" + " optional" * (each.default is not each.empty)
    yield f"library {name} requires {sum(each.default is each.empty for each in parameters)}"


def commands():
    root = typer.main.get_command(app)
    for name, command in {"": root, **root.commands}.items():
        yield f"command {name}".strip()
        for parameter in command.params:
            is_flag = parameter.param_type_name == "option"
            for spelling in parameter.opts if is_flag else ["ARGUMENT"]:
                yield " ".join(filter(None, ["command", name, spelling]))


def schema_keys(title, path):
    schema = json.loads((ROOT / path).read_text())

    def walk(node, place, inside=()):
        # A validator may hold validators.
        if (reference := node.get("$ref")) and reference not in inside:
            _, section, name = reference.split("/")
            yield from walk(schema[section][name], place, (*inside, reference))
        for key, inner in node.get("properties", {}).items():
            yield f"{title} {place}{key}"
            yield from walk(inner, f"{place}{key}.", inside)
        for inner in [*node.get("anyOf", []), *node.get("allOf", []), *filter(None, [node.get("items")])]:
            yield from walk(inner, place, inside)

    return walk(schema, "")


def reports():
    metrics = Metrics().registry._collector_to_names  # noqa: SLF001 - a scrape omits unused labels
    for each in metrics:
        if hasattr(each, "_labelnames"):
            yield f"metric {each._type} {each._name} {','.join(each._labelnames)}".strip()  # noqa: SLF001
    yield from (f"audit field {name}" for name in inspect.signature(Record).parameters)
    yield from (f"audit outcome {name}" for name in OUTCOME_NAMES)
    yield from (f"audit hold {name}" for name in get_args(Hold))


def names_in_the_cluster():
    names = LEDGER_LABEL, controls_name("INSTANCE"), team_status_name("INSTANCE")
    yield from (f"cluster {each}" for each in names)
    yield from (f"history field {name}" for name in FIELDS)
    yield from (f"releases field {name}" for name in WaveResult.model_fields)
    yield from (f"releases state {name}" for name in get_args(WaveResult.model_fields["state"].annotation))


def interface():
    return {
        *library(),
        *commands(),
        *schema_keys("config", "config/schema.json"),
        *schema_keys("chart", "deploy/chart/values.schema.json"),
        *reports(),
        *names_in_the_cluster(),
    }
