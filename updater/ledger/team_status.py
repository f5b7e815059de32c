"""A copy of one namespace's entries, kept in that namespace for its team. The daemon never reads it."""

import base64
import json
import zlib
from collections.abc import Sequence

from updater.kube.resources import Object
from updater.ledger.controls import Control
from updater.ledger.entries import Entry
from updater.ledger.ledger import Ledger
from updater.ledger.migration import from_format_2
from updater.ledger.shard import FORMAT, MAX_SHARD_BYTES, LedgerError
from updater.ledger.update_sets import UpdateSet
from updater.model.policy_ids import names_of
from updater.model.workload import PREFIX, without_other_namespaces

TEAM_LABEL = PREFIX + "team-status"

_KEY = "status.json.gz"
_GZIP = 31
_MAX_EXPANDED_BYTES = 64 << 20


def team_status_name(instance: str) -> str:
    return f"{instance}-team-status"


def encode(
    ledger: Ledger, namespace: str, entries: Sequence[Entry], pauses: Sequence[Control]
) -> dict[str, str]:
    """The ConfigMap's `binaryData`. It names no workload of another namespace."""
    sets = {
        name: _part_in(namespace, each) for name, each in ledger.sets.of(each.key for each in entries).items()
    }
    policies = {"", *(each.policy for update in sets.values() for each in update.rollouts())}
    for entry in entries:
        policies.update(entry.holds.paused_under.values(), (each.policy for each in entry.offered.values()))
    names = names_of(*policies)
    controls = {each.key: each.encode() for each in pauses if each.policy in names}
    for kept in (entries, [each.replace(history=()) for each in entries]):
        rows = {
            name: [each.as_json() for each in values]
            for name, values in {"entries": kept, "sets": sets.values()}.items()
        }
        text = json.dumps({"format": FORMAT, "namespace": ledger.namespace, "controls": controls} | rows)
        text = without_other_namespaces(text, namespace)
        if len(packed := zlib.compress(text.encode(), wbits=_GZIP)) <= MAX_SHARD_BYTES:
            return {_KEY: base64.b64encode(packed).decode()}
    raise LedgerError(
        f"namespace {namespace} has too many workloads for its team status to fit in a ConfigMap"
    )


def _part_in(namespace: str, update: UpdateSet) -> UpdateSet:
    part = UpdateSet()
    for number, batch in update.batches.items():
        own = (each.replace(plan={}) for each in batch.members if each.key.namespace == namespace)
        part = part.with_batch(number, batch.replace(members=tuple(own), state={}))
    return part


def decode(item: Object) -> Ledger:
    """A ledger in memory that has only this namespace."""
    metadata = item["metadata"]
    try:
        packed = base64.b64decode(item["binaryData"][_KEY])
        document = json.loads(zlib.decompressobj(_GZIP).decompress(packed, _MAX_EXPANDED_BYTES))
        ledger = Ledger(None, str(document["namespace"]), metadata["labels"][TEAM_LABEL])
        ledger.controls.adopt({"data": document["controls"]})
        sets = [UpdateSet.model_validate(each) for each in document.get("sets", ())]
        for row in document["entries"]:
            entry, more = (Entry.model_validate(row), []) if "format" in document else from_format_2(row)
            ledger.workloads.put(entry)
            sets += more
        for update in (each for each in sets if each.batches):
            ledger.sets.put(ledger.sets.new_name(next(update.rollouts()).key, ()), update)
    except (ValueError, LookupError, TypeError, AttributeError, zlib.error):
        raise LedgerError(f"ConfigMap {metadata['namespace']}/{metadata['name']} is damaged") from None
    return ledger
