"""Reads nested fields of another tool's objects, which may have any shape."""

from typing import Any


def dig(item: Any, *keys: str) -> Any:
    """None if it is absent. A number is a position in a list."""
    for key in keys:
        if isinstance(item, dict):
            item = item.get(key)
        elif isinstance(item, list) and key.isdecimal() and int(key) < len(item):
            item = item[int(key)]
        else:
            return None
    return item


def listed_at(item: Any, *keys: str) -> list[Any]:
    """A nested list. A manifest in Git has met no schema, so it may have anything there."""
    return found if isinstance(found := dig(item, *keys), list) else []
