"""Prometheus metrics. No label holds a name that a tenant can choose freely, so their number stays small."""

from collections.abc import Iterable
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, disable_created_metrics

from updater.model.interning import interned
from updater.model.record import OUTCOME_NAMES, Record

_MAX_REGISTRIES = 50
_SOURCE_NOT_CHECKED = {"CheckFailed", "Skipped"}


class StatusLabels(NamedTuple):
    policy: str
    outcome: str
    pending: str
    waits_for: str


def labels_of(record: Record) -> StatusLabels:
    waits_for = record.hold or ("maintenance" if record.pending == "Updated" else "")
    return interned(StatusLabels(record.config_policy, record.outcome, record.pending or "", waits_for))


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._registries: set[str] = set()
        self._outcomes = self._counter("outcomes", "Audit records, by outcome.", "policy", "outcome")
        self._requests = self._counter(
            "registry_requests",
            f"Requests to registries. After {_MAX_REGISTRIES} hosts, the rest are `other`.",
            "registry",
            "code",
        )
        self.hooks = self._counter("hooks", "Registry webhooks, by the status that they got.", "code")
        self.dropped = self._counter("reports_dropped", "Events and notifications that were lost.", "kind")
        self._containers = self._gauge(
            "containers", "Containers, by current outcome.", "policy", "outcome", "pending"
        )
        self._waiting = self._gauge(
            "updates_waiting", "Containers whose update waits, by hold or `maintenance`.", "policy", "reason"
        )
        self._source = self._gauge(
            "source_last_success_timestamp_seconds", "When the policy's source last answered.", "policy"
        )
        self.in_flight = self._gauge("rollouts_in_flight", "Slots taken under maxConcurrent.", "policy")
        self.queue_depth = self._gauge("queue_depth", "Workloads that wait for a reconcile.")
        self.leader = self._gauge("leader", "1 while this process does the work.")
        self.paused_since = self._gauge(
            "paused_since_timestamp_seconds", "When each pause began. No policy means all.", "policy"
        )
        self.paused = self._gauge("paused", "1 while any pause is on.")
        self.blocks = self._gauge("blocked_releases", "Releases that `updater block` holds.")
        self.problems = self._gauge(
            "problems", "Lasting faults that are no outcome, such as a failing watch."
        )
        self.config_ok = self._gauge("config_valid", "0 while the config on disk is broken.")

    def reset(self) -> None:
        for gauge in (self._containers, self._waiting, self._source, self.in_flight):
            gauge.clear()

    def initialize_counters(self, policies: Iterable[str]) -> None:
        """Counters begin at zero, on a standby too, or `increase` would miss their first step."""
        for policy in policies:
            for outcome in OUTCOME_NAMES:
                self._outcomes.labels(policy, outcome)

    def count(self, record: Record) -> None:
        self._outcomes.labels(record.config_policy, record.outcome).inc()

    def adjust(self, labels: StatusLabels, by: int) -> None:
        self._containers.labels(*labels[:3]).inc(by)
        if labels.waits_for:
            self._waiting.labels(labels.policy, labels.waits_for).inc(by)

    def source_checked(self, labels: StatusLabels) -> None:
        if (labels.pending or labels.outcome) not in _SOURCE_NOT_CHECKED:
            self.source_succeeded(labels.policy)

    def source_succeeded(self, policy: str) -> None:
        self._source.labels(policy).set_to_current_time()

    def count_request(self, host: str, status: int | None) -> None:
        # Tenants choose the hosts, so their number needs a bound.
        if len(self._registries) < _MAX_REGISTRIES:
            self._registries.add(host)
        self._requests.labels(host if host in self._registries else "other", status or "none").inc()

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"updater_{name}", meaning, labels, registry=self.registry)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"updater_{name}", meaning, labels, registry=self.registry)
