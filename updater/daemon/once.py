"""One reconcile of every workload, for `run --once` and `plan`."""

import asyncio
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from updater.daemon.components import Components
from updater.kube.custom_informer import CustomInformer
from updater.kube.informer import Informer
from updater.kube.queue import WorkQueue
from updater.model.errors import CheckError
from updater.model.workload import Key

Progress = Callable[[int, int], None]
"""Takes how many workloads are done, and of how many."""


def _no_progress(_done: int, _total: int) -> None: ...


async def run_once(
    components: Components, progress: Progress = _no_progress, namespace: str | None = None
) -> bool:
    """True if every workload could be listed, and the ledger stored."""
    await components.refresh_ledger()
    if not (controls := components.controls) or not controls.reports or components.ledger.problem:
        return await _reconcile_all(components, progress, namespace)
    await controls.report()
    # A pause must stop a long pass too.
    watching = asyncio.create_task(controls.watch(components.reporter.health_of("controls")))
    try:
        return await _reconcile_all(components, progress, namespace)
    finally:
        watching.cancel()


async def _reconcile_all(components: Components, progress: Progress, namespace: str | None) -> bool:
    listed = [await components.update_policies.load(namespace)]
    listed += await asyncio.gather(*(_list(components, each) for each in components.informers))
    keys = [each for each in components.all_keys() if namespace in {None, each.namespace}]
    for workload in components.workloads.from_files.values():
        components.related.note(workload)

    async def advance(key: Key) -> None:
        await components.reconcile(key, advance_only=True)

    try:
        # Rollouts that have ended free their slots and store their verdicts before anything new starts.
        in_flight = filter(components.ledger.sets.has_rollout, keys)
        await _run_queue(components, components.queue(advance), in_flight)
        components.restore_queues()
        await decide_once(components, keys, progress)
        components.prune_releases()
        if aliases := components.aliases:
            listed += [await aliases.reconcile(each) for each in aliases.aliases]
    finally:
        saved = await save_ledger(components)
    if components.team_status:
        await components.team_status.write_changes()
    if components.policy_status:
        await components.policy_status.write_all()
    return all(listed) and saved


async def decide_once(components: Components, keys: Sequence[Key], progress: Progress = _no_progress) -> None:
    """Also for the workloads that these move with or wait for. None is decided twice."""
    coordinator, decided = components.reconciler.coordinator, set[Key]()

    async def decide(key: Key) -> None:
        if decided.issuperset(related := components.related.of(key)):
            coordinator.riskiest_last.note_heard(related, math.inf)
        elif key == related[0]:
            results = await components.reconcile(key)
            decided.update(each for each, result in results.items() if result.is_decided)
            progress(min(len(decided), len(keys)), len(keys))
        else:
            queue.add(related[0])
        for each in coordinator.waiters.pop_requested():
            queue.add(components.first_of(each))

    queue = components.queue(decide)
    await _run_queue(components, queue, keys)


async def save_ledger(components: Components, *, hurry: bool = False) -> bool:
    """What can't be saved in time is found again by the next run."""
    if components.ledger.problem:
        return True
    try:
        await components.ledger.flush(hurry=hurry)
    except CheckError as error:
        components.reporter.problem("ledger", str(error))
        return False
    return True


async def _list(components: Components, informer: Informer[Any]) -> bool:
    try:
        await informer.load()
    except CheckError as error:
        if not isinstance(informer, CustomInformer):
            components.reporter.problem(informer, str(error))
        return False
    informer.synced.set()
    return True


async def _run_queue(components: Components, queue: WorkQueue[Key], keys: Iterable[Key]) -> None:
    for key in keys:
        queue.add(components.first_of(key))
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(queue.run())
        await queue.idle()
        running.cancel()
