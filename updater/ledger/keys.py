"""The keys in the workloads' ConfigMaps, and which ConfigMap has each."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import TypeVar

from updater.model.workload import Key

T = TypeVar("T")

SHARDS = 64
# A workload's own key starts with its kind, so no lookup of a workload finds one of these.
SET, DELETED = "set.", "deleted."

_MAX_NAME_LENGTH = 200


@lru_cache(maxsize=1024)
def entry_name(key: Key) -> str:
    name = "_".join(key)
    if len(name) <= _MAX_NAME_LENGTH:
        return name
    return f"{name[:_MAX_NAME_LENGTH]}_{hashlib.sha256(name.encode()).hexdigest()[:24]}"


def namespace_in(name: str) -> str:
    return name.partition("_")[2].partition("_")[0]


def number_of(name: str) -> int:
    return zlib.crc32(name.encode()) % SHARDS


@lru_cache(maxsize=1024)
def shard_number(key: Key) -> int:
    return number_of(entry_name(key))


def recount(counts: Counter[T], removed: Iterable[T], added: Iterable[T]) -> None:
    """Keeps an index of these keys' values up to date."""
    for each in added:
        counts[each] += 1
    for each in removed:
        counts[each] -= 1
        if not counts[each]:
            del counts[each]
