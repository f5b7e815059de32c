"""Reconciles one workload as `plan` does, and keeps the decisions for `updater explain`."""

from collections.abc import Sequence
from datetime import datetime

from updater.config.schema import Config
from updater.daemon.components import Components, build
from updater.daemon.once import decide_once
from updater.decide.decision import PolicyDecision
from updater.kube.api import Api
from updater.ledger.ledger import Ledger
from updater.model.errors import CheckError
from updater.model.outcomes import Held, MaintenanceNotTriggered, ignoring_window
from updater.model.record import ACTION_OUTCOMES, Record
from updater.model.workload import Key, Workload
from updater.reconcile.explanation import Explainer, Explanation, Forecast
from updater.reconcile.next_steps import Commands
from updater.report.reporter import Reporter

_MAX_FORECASTS = 4


class _Log:
    def __init__(self, name: str) -> None:
        self._name = name
        self.records: list[Record] = []
        self.warnings: dict[str, None] = {}

    def record(self, record: Record) -> None:
        if record.outcome not in ACTION_OUTCOMES:
            self.records.append(record)

    def message(self, level: str, text: str, **details: str) -> None:
        if level != "info" and details.get("name", self._name) == self._name:
            self.warnings[text] = None


async def explain_workload(
    config: Config, api: Api, ledger: Ledger, workload: Workload, now: datetime, commands: Commands
) -> Explanation:
    """`ledger` must be read-only."""
    log, times, key = _Log(workload.name), [now], workload.key
    decided: dict[Key, Sequence[PolicyDecision]] = {}

    async def decide() -> Sequence[PolicyDecision]:
        await decide_once(components, [key])
        return decided.pop(key, ())

    async with build(
        config,
        api,
        Reporter(log),
        dry_run=True,
        clock=lambda: times[-1],
        ledger=ledger,
        on_report=lambda state, decisions: decided.update({state.key: decisions}),
    ) as components:
        await components.refresh_ledger()
        await components.update_policies.load(workload.namespace)
        workload = (await components.workloads.fetch(key) or workload) if workload.release else workload
        state = ledger.state_of(workload)
        decisions: Sequence[PolicyDecision] = ()
        if components.policies.owners(workload):
            await _load_fleet(components, workload, log)
            decisions = await decide()
        explainer = Explainer(components.policies, ledger, state, now, commands)
        records = {each.container: each for each in log.records if each.key == key}
        tags, warnings = await explainer.ask_gates(decisions), list(log.warnings)
        forecasts = [Forecast(now, decisions)]
        # A later clock would make a rollout in flight look overdue.
        while (
            not state.rollout and len(forecasts) <= _MAX_FORECASTS and (then := _next_change(forecasts[-1]))
        ):
            times.append(then)
            forecasts.append(Forecast(then, await decide()))
        return explainer.explain(forecasts, records, tags, warnings)


async def _load_fleet(components: Components, workload: Workload, log: _Log) -> None:
    """Groups, slots and the order of a rollout depend on the other workloads."""
    for informer in components.workloads.informers.values():
        try:
            await informer.load()
            informer.synced.set()
        except CheckError as error:
            log.message(
                "warning", f"its group and its turn may be wrong, since others can't be listed: {error}"
            )
    if own := components.workloads.informer_for(workload.key):
        own.items.setdefault(workload.key[1:], workload)
    components.related.note(workload)
    components.restore_queues()


def _next_change(forecast: Forecast) -> datetime | None:
    """When the first of its holds ends, or maintenance opens for a release that waits."""
    times = []
    for outcome in (each for decision in forecast.decisions for each in decision.outcomes.values()):
        found = ignoring_window(outcome)
        if isinstance(found, Held) and found.until:
            times.append(found.until)
        elif isinstance(outcome, MaintenanceNotTriggered) and outcome.next_window and outcome.next_version:
            times.append(outcome.next_window)
    return min((each for each in times if each > forecast.at), default=None)
