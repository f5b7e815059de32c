"""Lists workloads' pods, with one request for those of a namespace that ask at the same time.

Where the API server reads a list from etcd, it decodes every pod of the namespace, whatever the selector.
"""

import asyncio
import copy
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from updater.kube.api import Api, ApiError
from updater.kube.pods import belongs_to, has_finished, read_pod, with_declared_names
from updater.kube.resources import PODS
from updater.model.pod import Pod
from updater.model.workload import Workload

_MAX_BATCH = 50


@dataclass(slots=True)
class _Batch:
    workloads: list[Workload] = field(default_factory=list)
    result: list[list[Pod]] | ApiError | None = None


class PodLister:
    """A caller shares only a request that is sent after it asked, so its pods are never older than its question."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._unsent: dict[Hashable, _Batch] = {}
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def pods(self, workload: Workload) -> list[Pod]:
        group = (workload.namespace, tuple(_match_labels(workload)) or workload.selector)
        batch = self._unsent.get(group)
        if batch is None or len(batch.workloads) == _MAX_BATCH:
            batch = self._unsent[group] = _Batch()
        position = len(batch.workloads)
        batch.workloads.append(workload)
        async with self._locks.setdefault(group, asyncio.Lock()):
            if self._unsent.get(group) is batch:
                del self._unsent[group]
            if batch.result is None:
                try:
                    batch.result = await self._list(batch.workloads)
                except ApiError as error:
                    batch.result = error
        if isinstance(batch.result, ApiError):
            raise copy.copy(batch.result)
        pods = batch.result[position]
        return (
            list(filter(None, (with_declared_names(each, workload) for each in pods)))
            if workload.custom
            else pods
        )

    async def _list(self, workloads: list[Workload]) -> list[list[Pod]]:
        wanted = [_match_labels(each) for each in workloads]
        keys, positions = list(wanted[0]), defaultdict(list)
        for position, labels in enumerate(wanted):
            positions[tuple(labels.values())].append(position)
        selector = workloads[0].selector
        if len(positions) > 1:
            values = {key: ",".join(sorted({each[key] for each in wanted})) for key in keys}
            selector = ",".join(f"{key} in ({values[key]})" for key in keys)
        found: list[list[Pod]] = [[] for _ in workloads]
        async for page in self._api.pages(PODS, workloads[0].namespace, {"labelSelector": selector}):
            for item in page["items"]:
                labels = item["metadata"].get("labels") or {}
                for position in positions.get(tuple(labels.get(key, "") for key in keys), ()):
                    if belongs_to(item, workloads[position]) and not has_finished(item):
                        found[position].append(read_pod(item))
        return found


def _match_labels(workload: Workload) -> dict[str, str]:
    """Empty unless its selector only has labels with one value each, as nearly all do."""
    terms = [each.partition("=") for each in sorted(workload.selector.split(","))]
    is_plain = all(value and "=" not in value and "!" not in key for key, _, value in terms)
    return {key.strip(): value.strip() for key, _, value in terms} if is_plain else {}
