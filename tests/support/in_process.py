"""The daemon's components in the test's own process, against the real cluster and registry."""

import asyncio
import contextlib

from updater.config.load import load_config
from updater.daemon.components import build
from updater.daemon.controller import Controller
from updater.daemon.schedules import Schedules
from updater.kube.api import Api
from updater.kube.login import KubeconfigFlags, Login
from updater.report.reporter import Reporter
from updater.sandbox.processes import until


class ListLog:
    def __init__(self):
        self.records, self.messages = [], []

    def record(self, record):
        self.records.append(record)

    def message(self, level, text, **details):
        self.messages.append(text)

    def find(self, outcome, **fields):
        return [
            each
            for each in self.records
            if each.outcome == outcome and all(getattr(each, name) == value for name, value in fields.items())
        ]


@contextlib.asynccontextmanager
async def components_of(scene, *, dry_run=False):
    """With the ledger and the workloads loaded once, and no watch."""
    async with (
        Api(await Login.find(KubeconfigFlags(scene.kubeconfig))) as api,
        build(load_config(scene.config), api, Reporter(ListLog()), dry_run=dry_run) as components,
    ):
        await components.refresh_ledger()
        await components.update_policies.load()
        for informer in components.informers:
            await informer.load()
        yield components


@contextlib.asynccontextmanager
async def controller_of(scene):
    async with (
        Api(await Login.find(KubeconfigFlags(scene.kubeconfig))) as api,
        build(load_config(scene.config), api, Reporter(log := ListLog()), dry_run=False) as components,
        asyncio.TaskGroup() as tasks,
    ):
        (schedules := Schedules()).start()
        controller = Controller(components, api, schedules)
        running = tasks.create_task(controller.run())
        await until(lambda: controller.is_ready)
        yield controller, log
        running.cancel()
    schedules.shutdown()
