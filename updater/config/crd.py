"""Prints the CustomResourceDefinition of UpdatePolicy, made from the config's blocks. `make schema` stores it."""

import functools
import json
import sys
from collections.abc import Iterator
from typing import Any

import yaml
from pydantic.alias_generators import to_camel
from pydantic.json_schema import GenerateJsonSchema

from updater.config.document import KeyPath
from updater.config.maintenance import Window
from updater.config.rollout import AfterBlock
from updater.config.schema import ConfigProblem
from updater.config.select import Select
from updater.config.update_policy import MAX_NAME_LENGTH, MAX_TEXT_LENGTH, UpdatePolicySpec, max_items
from updater.kube.resources import UPDATE_POLICIES, Object

_ANY_TYPE, _INT_OR_STRING = "x-kubernetes-preserve-unknown-fields", "x-kubernetes-int-or-string"
_TEXT = {"type": "string", "maxLength": MAX_TEXT_LENGTH}
_TYPES = {
    "object": (dict, "keys and values, such as {key: value} or {}"),
    "array": (list, "a list, such as [a, b]"),
    "string": (str, "text; put quotes round it"),
    "boolean": (bool, "true or false"),
    "integer": (int, "a whole number"),
}
_HAS_A_UNIT = {"rule": "type(self) == string || self == 0", "message": "needs a unit, such as 30s or 5m"}
_ONE_FORM = {
    "rule": "has(self.cron) ? has(self.duration) && !has(self.start) && !has(self.end) && !has(self.days)"
    " : has(self.start) && has(self.end) && !has(self.duration)",
    "message": "give either start and end, with optional days, or cron and duration",
}


def _field(kind: str, description: str, **more: Any) -> Object:
    return {"type": kind, "description": description, **more}


_CONDITION = {
    "type": _field("string", "Ready."),
    "status": _field("string", "True or False."),
    "reason": _field("string", "Accepted, Invalid, NotDelegated or NoWorkloads."),
    "message": _field("string", "The reason in words."),
    "observedGeneration": _field("integer", "The generation that it is about."),
    "lastTransitionTime": _field("string", "When the status last changed.", format="date-time"),
}
_STATUS = {
    "observedGeneration": _field("integer", "The generation that the updater has read."),
    "conditions": _field(
        "array",
        "Ready says whether it is in force.",
        items={"type": "object", "required": ["type", "status"], "properties": _CONDITION},
        **{"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    ),
    "workloads": _field("integer", "How many it owns, or holds while it is invalid."),
    "waiting": _field("integer", "How many of them have an update that waits."),
    "problems": _field("integer", "How many of them `updater status` shows as a problem."),
    "nextWindow": _field(
        "string", "When maintenance next opens, or the word open. Absent if that isn't known."
    ),
    "install": _field("string", "The namespace and the instance of the updater that wrote this."),
}
_READY = '.status.conditions[?(@.type=="Ready")]'
_COLUMNS = [
    {"name": "Ready", "type": "string", "jsonPath": f"{_READY}.status"},
    {"name": "Reason", "type": "string", "jsonPath": f"{_READY}.reason"},
    {"name": "Workloads", "type": "integer", "jsonPath": ".status.workloads"},
    {"name": "Waiting", "type": "integer", "jsonPath": ".status.waiting"},
    {"name": "Problems", "type": "integer", "jsonPath": ".status.problems"},
    {"name": "Next Window", "type": "string", "jsonPath": ".status.nextWindow"},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    {"name": "Message", "type": "string", "jsonPath": f"{_READY}.message", "priority": 1},
]


class _TeamSchemaGenerator(GenerateJsonSchema):
    """Has no defaults, since a key that is left out stays the parent policy's."""

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def model_schema(self, schema: Any) -> dict[str, Any]:
        whole, block = super().model_schema(schema), schema["cls"]
        if block is AfterBlock:
            return {"type": "string"}
        keys = whole["properties"] = {
            key: each for key, each in whole["properties"].items() if key not in block.config_only
        }
        rules = [_ONE_FORM] * (block is Window)
        if choices := [key for key in map(to_camel, block.one_of) if key in keys]:
            given = " + ".join(f"(has(self.{key}) ? 1 : 0)" for key in choices)
            rules.append({"rule": f"{given} == 1", "message": f"give exactly one of {', '.join(choices)}"})
        # Otherwise a misspelt field, which the API server may drop, would leave a selector for everything.
        whole |= {"minProperties": 1} if block is Select else {}
        return whole | ({"x-kubernetes-validations": rules} if rules else {})


def _structural(node: Object, definitions: Object, name: str = "") -> Object:
    """Kubernetes takes no references, and one type for each value."""
    node = definitions.get(node.get("$ref", "").rpartition("/")[2], {}) | node
    choices = node.pop("anyOf", None)
    if choices and choices[0]["type"] == "array":
        node |= choices[0]
    elif choices:
        node |= {
            _INT_OR_STRING: True,
            "minimum": choices[0]["minimum"],
            "pattern": f"^{choices[1]['const']}$",
        }
    node = {key: each for key, each in node.items() if key not in {"$ref", "title", "examples"}}
    if isinstance(node.get("type"), list):
        node = _with_one_type(node)
    if "enum" in node and "type" not in node:
        return node | {_ANY_TYPE: True}
    if "properties" in node:
        del node["additionalProperties"]
        return node | {
            "properties": {
                key: _structural(each, definitions, key) for key, each in node["properties"].items()
            }
        }
    if "items" in node:
        node |= {"items": _structural(node["items"], definitions), "maxItems": max_items(name)}
    if "additionalProperties" in node:
        node |= {
            "additionalProperties": _structural(node["additionalProperties"], definitions),
            "maxProperties": max_items(name),
        }
    return node | _TEXT if node.get("type") == "string" and "enum" not in node else node


def _with_one_type(node: Object) -> Object:
    types = node.pop("type")
    if "object" in types:
        return node | {_ANY_TYPE: True, "additionalProperties": _TEXT, "maxLength": MAX_TEXT_LENGTH}
    if "maximum" not in node:
        return node | _TEXT
    del node["minimum"], node["maximum"]
    return node | {_INT_OR_STRING: True, "x-kubernetes-validations": [_HAS_A_UNIT]}


@functools.cache
def spec_schema() -> Object:
    schema = UpdatePolicySpec.model_json_schema(schema_generator=_TeamSchemaGenerator)
    return _structural(schema, schema.pop("$defs"))


def wrong_types(value: Any, schema: Object, at: KeyPath = ()) -> Iterator[ConfigProblem]:
    """What the config would take and the API server would not, such as one name where it wants a list."""
    wanted, words = _TYPES.get(schema.get("type", ""), (object, ""))
    if not isinstance(value, wanted):
        yield at, f"needs {words}"
    elif value not in schema.get("enum", [value]):
        yield at, f"must be one of {', '.join(map(json.dumps, schema['enum']))}"
    elif isinstance(value, dict):
        for key, each in value.items():
            inner = schema.get("properties", {}).get(key) or schema.get("additionalProperties", {})
            yield from wrong_types(each, inner, (*at, key))
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from wrong_types(each, schema.get("items", {}), (*at, index))


def definition() -> Object:
    group, version = UPDATE_POLICIES.api_version.split("/")
    root = _field(
        "object",
        "Refines, for workloads of its own namespace, what a policy of kube-image-updater's config delegates.",
        required=["spec"],
        properties={
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {
                "type": "object",
                "properties": {"name": {"type": "string", "maxLength": MAX_NAME_LENGTH}},
            },
            "spec": spec_schema(),
            "status": _field(
                "object",
                "What the updater has made of it.",
                properties=_STATUS,
                default={"observedGeneration": -1},
            ),
        },
    )
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": _COLUMNS,
        "schema": {"openAPIV3Schema": root},
    }
    names = {
        "kind": UPDATE_POLICIES.kind,
        "plural": UPDATE_POLICIES.plural,
        "singular": UPDATE_POLICIES.kind.lower(),
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{UPDATE_POLICIES.plural}.{group}"},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [served]},
    }


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:  # noqa: ARG002 - an override
        return True


def as_yaml() -> str:
    text = yaml.dump(definition(), Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=200)
    return f"# Made from the config's models by `make schema`.\n{text}"


if __name__ == "__main__":
    sys.stdout.write(as_yaml())
