"""Prints the config's JSON Schema, for editors. `make schema` stores it."""

import json
import sys
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from updater.config.rollout import AfterBlock
from updater.config.schema import Config

_BARE_WORDS = {"always", "unhealthy", "registry", "digest", "unsigned", "git"}


class _EditorSchemaGenerator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:  # noqa: ARG002 - an override
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        """Leaves out the defaults that are not spelt as a user would type them."""
        plain = isinstance(schema.get("default"), bool | int | str)
        return super().default_schema(schema) if plain else self.generate_inner(schema["schema"])

    def model_schema(self, schema: Any) -> dict[str, Any]:
        """A choice that needs no settings may be a bare word, as in `source: digest`."""
        whole, block = super().model_schema(schema), schema["cls"]
        if block is AfterBlock:
            return {"anyOf": [whole, {"type": "string"}]}
        words = [name for name in block.one_of if name in _BARE_WORDS]
        return {"anyOf": [whole, {"enum": words}]} if words else whole

    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        """Allows null only for blocks, since a scalar can't be left empty."""
        inner = self.generate_inner(schema["schema"])
        return {"anyOf": [inner, {"type": "null"}]} if "$ref" in inner else inner


def json_schema() -> str:
    schema = Config.model_json_schema(schema_generator=_EditorSchemaGenerator)
    return json.dumps({"$schema": _EditorSchemaGenerator.schema_dialect} | schema, indent=2) + "\n"


if __name__ == "__main__":
    sys.stdout.write(json_schema())
