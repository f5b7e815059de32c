"""The life of `updater run`: lead, work until the config changes or the lease is lost, and stop cleanly."""

import asyncio
import contextlib
import gc
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from updater.daemon.components import Components, build
from updater.daemon.controller import Controller
from updater.daemon.once import run_once, save_ledger
from updater.daemon.policy_summary import PolicySummaries
from updater.daemon.public_server import PublicServer, ReleasesRoute
from updater.daemon.reload import LiveConfig
from updater.daemon.schedules import Schedules
from updater.daemon.server import serving
from updater.daemon.sinks import Sinks
from updater.hooks.receiver import HookReceiver
from updater.hooks.relay import HookRelay
from updater.kube.api import Api
from updater.kube.heartbeat import INTERVAL_SECONDS, Heartbeat
from updater.kube.lease import Lease
from updater.kube.login import KubeconfigFlags, Login
from updater.model.errors import CheckError
from updater.net.tls import shrink_buffers
from updater.report.reporter import Reporter

_SECONDS_TO_FINISH = 2
_SECONDS_FOR_REPORTS = 60


class Manager:
    def __init__(
        self,
        config: Path,
        reporter: Reporter,
        *,
        dry_run: bool,
        once: bool,
        has_admission_policy: bool = False,
    ) -> None:
        self._live = LiveConfig(config, reporter)
        self._reporter = reporter
        self._dry_run = dry_run
        self._once = once
        self._has_admission_policy = has_admission_policy
        self._lease: Lease | None = None
        self._controller: Controller | None = None
        self._relay: HookRelay | None = None
        self._schedules = Schedules()
        self._succeeded = True

    async def run(self, target: KubeconfigFlags, listen: str | None, *, leader_elect: bool) -> bool:
        """Runs until it is cancelled, or once over all workloads. Returns False if that run found a fault."""
        shrink_buffers()
        login = await Login.find(target)
        # Imported modules are never freed, so the garbage collector needn't scan them.
        gc.freeze()
        async with contextlib.AsyncExitStack() as stack:
            self._schedules.start()
            stack.callback(self._schedules.shutdown, wait=False)
            if listen:
                probes = {"/healthz": self._unhealthy, "/readyz": self._unready}
                await stack.enter_async_context(serving(listen, probes, self._reporter.metrics.registry))
            # A dry run must not keep the real daemon from leading.
            if leader_elect and not self._dry_run:
                # Its own client, so that a renewal never queues behind a fleet's patches.
                lease_api = await stack.enter_async_context(Api(login))
                self._lease = Lease(lease_api, self._live.config.instance, self._reporter.health_of("lease"))
                stack.push_async_callback(self._lease.release)
            api = await stack.enter_async_context(Api(login, self._may_write))
            self._reporter.log.message(
                "info", "started", instance=self._live.config.instance, own_namespace=login.own_namespace
            )
            # Unguarded: a leader that has lost its Lease still sends the Events for what it did.
            events_api = await stack.enter_async_context(Api(login))
            sinks = Sinks(events_api, self._live.config.instance, self._reporter, self._until_idle)
            if not self._once:
                await self._start_public_server(stack, events_api)
            seconds = _SECONDS_TO_FINISH
            try:
                work = partial(self._work_with_heartbeat, api, sinks)
                await (self._lead(self._lease, work) if self._lease else work())
                seconds = _SECONDS_FOR_REPORTS
            finally:
                await sinks.close(seconds)
        return self._succeeded

    async def _start_public_server(self, stack: contextlib.AsyncExitStack, api: Api) -> None:
        reporter = self._reporter
        if self._lease:
            self._relay = HookRelay(api, self._live.config.instance)
            stack.enter_context(_in_background(self._relay.run_sender(reporter.health_of("hook sender"))))
        hooks = HookReceiver(self._on_push, lambda status: reporter.metrics.hooks.labels(int(status)).inc())
        releases = ReleasesRoute(
            api, self._live, lambda: self._controller.ledger if self._controller else None
        )
        server = PublicServer(self._live, reporter, hooks=hooks.handle, releases=releases.handle)
        stack.push_async_callback(server.aclose)
        await server.follow_config()
        stack.enter_context(_in_background(server.run()))

    def _on_push(self, names: Sequence[str]) -> None:
        """A controller that has yet to start is about to scan everything."""
        if self._controller:
            self._controller.on_push(names)
        elif self._relay:
            self._relay.send(names)

    async def _until_idle(self) -> None:
        if self._once:
            await asyncio.Future()
        if self._controller:
            await self._controller.queue.idle()

    def _may_write(self) -> bool:
        return not self._dry_run and (self._lease is None or self._lease.held())

    def _unhealthy(self) -> str:
        is_stuck = self._controller and self._controller.is_stuck
        return "a reconcile has been running for too long" if is_stuck else ""

    def _unready(self) -> str:
        if self._lease and not self._lease.held():
            return "" if self._lease.was_read else "the Lease has not been read yet"
        is_ready = self._controller and self._controller.is_ready
        return "" if is_ready else "the workloads have not been listed yet"

    async def _lead(self, lease: Lease, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        while True:
            await _first_of(lease.acquire(), self._keep_reloading())
            self._reporter.log.message("info", "leading", identity=lease.identity)
            await _first_of(work(), lease.keep())
            if lease.held():
                return
            self._reporter.log.message(
                "warning", "lost the lease, and stopped writing", identity=lease.identity
            )
            self._reporter.reset()

    async def _keep_reloading(self) -> NoReturn:
        while True:
            await self._live.changed()

    async def _work_with_heartbeat(self, api: Api, sinks: Sinks) -> None:
        if self._once or self._dry_run:
            await self._work(api, sinks)
            return
        heartbeat = Heartbeat(api, api.login.own_namespace, self._live.config.instance)
        try:
            await self._work(api, sinks, heartbeat)
        finally:
            await heartbeat.stop()

    async def _beat(self, heartbeat: Heartbeat, components: Components) -> None:
        on_health = self._reporter.health_of("heartbeat")
        policies = PolicySummaries(components.policies.in_order, components.kind_problems)
        with self._schedules.every(INTERVAL_SECONDS, event=components.kinds_changed) as is_due:
            is_due.set()
            while await is_due.wait():
                is_due.clear()
                try:
                    await heartbeat.renew(await policies.text())
                except CheckError as error:
                    on_health(error)
                else:
                    on_health(None)

    async def _work(self, api: Api, sinks: Sinks, heartbeat: Heartbeat | None = None) -> None:
        self._reporter.metrics.leader.set(1)
        try:
            while True:
                if not self._dry_run:
                    sinks.set_destinations(self._live.destinations)
                    sinks.untrusted.is_enabled = self._live.config.takes_hooks
                async with self._build(api) as components:
                    sinks.set_kinds(components.workloads.kinds)
                    if self._once:
                        await self._run_once(api, components)
                        return
                    self._controller = Controller(components, api, self._schedules)
                    jobs = [self._controller.run(), self._live.changed()]
                    if heartbeat:
                        jobs.append(self._beat(heartbeat, components))
                    if self._relay and self._live.config.takes_hooks:
                        on_health = self._reporter.health_of("hooks")
                        jobs.append(self._relay.run_receiver(self._controller.on_push, on_health))
                    await _first_of(*jobs)
        finally:
            self._reporter.metrics.leader.set(0)

    async def _run_once(self, api: Api, components: Components) -> None:
        is_complete, ledger = await run_once(components), components.ledger
        has_fault = self._reporter.has_failures or ledger.problem or ledger.damage
        self._succeeded = is_complete and not has_fault
        # A single pass has no heartbeat, but `status` must know of a kind that it can't see.
        if components.workloads.custom_informers and not self._dry_run:
            policies = PolicySummaries(components.policies.in_order, components.kind_problems)
            with contextlib.suppress(CheckError):
                await Heartbeat(api, ledger.namespace, ledger.instance).publish(await policies.text())

    @contextlib.asynccontextmanager
    async def _build(self, api: Api) -> AsyncIterator[Components]:
        async with build(
            self._live.config,
            api,
            self._reporter,
            dry_run=self._dry_run,
            has_admission_policy=self._has_admission_policy,
        ) as components:
            try:
                yield components
            finally:
                self._controller = None
                if self._may_write():
                    await self._save_in_time(components)

    async def _save_in_time(self, components: Components) -> None:
        try:
            await asyncio.wait_for(save_ledger(components, hurry=True), _SECONDS_TO_FINISH)  # noqa: TID251 - clean-up
        except TimeoutError:
            self._reporter.log.message(
                "warning", "the ledger's last save ran out of time; records may repeat"
            )


@contextlib.contextmanager
def _in_background(job: Coroutine[Any, Any, object]) -> Iterator[None]:
    task = asyncio.create_task(job)
    try:
        yield
    finally:
        task.cancel()


async def _first_of(*jobs: Coroutine[Any, Any, object]) -> None:
    """Runs them until one ends, and stops the others."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(each) for each in jobs]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
