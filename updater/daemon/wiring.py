"""Builds the reconciler and its stages. A dry run differs only in the parts that are chosen at the top."""

from typing import NamedTuple

from updater.coordination.coordinator import Coordinator
from updater.coordination.decisions import Decisions
from updater.coordination.groups import Groups
from updater.coordination.lines import Lines
from updater.coordination.proposal_gates import ProposalGates
from updater.coordination.proposals import Proposals
from updater.coordination.related import Related
from updater.coordination.riskiest_last import RiskiestLast
from updater.coordination.slots import Slots
from updater.coordination.starter import Starter
from updater.decide.charts import Comparer
from updater.decide.decider import Decider
from updater.decide.own_login import OwnLogin
from updater.decide.recheck import Rechecker
from updater.kube.cluster import Cluster
from updater.kube.nodes import Nodes
from updater.kube.workload_cache import WorkloadCache
from updater.ledger.ledger import Ledger
from updater.model.time import Clock
from updater.policy.policies import Policies
from updater.reconcile.dry_run import DryRunObserver, DryRunRecorder, dry_run_targets
from updater.reconcile.inheritance import PolicyInheritance
from updater.reconcile.loader import Loader
from updater.reconcile.reconciler import Reconciler
from updater.reconcile.requests import RequestReader
from updater.reconcile.running import RunningImages
from updater.reconcile.status import Listener, StatusReporter
from updater.registry.client import Registry
from updater.report.reporter import Reporter
from updater.rollout.cleanup import Cleanup
from updater.rollout.controller import RolloutController
from updater.rollout.effects import Effects
from updater.rollout.observer import Observer
from updater.rollout.recorder import Recorder
from updater.rollout.stuck_pods import StuckPods
from updater.rollout.waiters import Waiters
from updater.rollout.writes import Writes
from updater.targets.target import Targets


class Outside(NamedTuple):
    """All that a reconcile reads and writes."""

    workloads: WorkloadCache
    cluster: Cluster
    nodes: Nodes
    registry: Registry
    charts: Comparer
    targets: Targets
    ledger: Ledger
    reporter: Reporter
    clock: Clock
    own_login: OwnLogin


def build_reconciler(
    outside: Outside,
    policies: Policies,
    related: Related,
    *,
    dry_run: bool,
    has_admission_policy: bool = False,
    on_report: Listener | None = None,
) -> Reconciler:
    workloads, cluster, nodes, registry, charts, targets, ledger, reporter, clock, own_login = outside
    targets = dry_run_targets(targets) if dry_run else targets
    recorder = (DryRunRecorder if dry_run else Recorder)(ledger, reporter, clock)
    rechecker, waiters = Rechecker(policies, ledger, registry, clock), Waiters(workloads)
    observer = (DryRunObserver if dry_run else Observer)(
        policies, cluster, workloads, registry, ledger, rechecker, clock
    )

    writes = Writes(targets, recorder, rechecker, policies)
    effects = Effects(recorder, ledger.releases, policies, waiters, clock)
    rollouts = RolloutController(observer, writes, effects, recorder, clock)

    decisions = Decisions(
        Decider(cluster, registry, ledger, targets.by_name, nodes, charts, clock), own_login, ledger, clock
    )
    slots, riskiest_last = Slots(ledger), RiskiestLast(policies, workloads, ledger, waiters)
    lines, proposals = Lines(related, policies, waiters), Proposals(rollouts, rechecker)
    gates = ProposalGates(writes, rechecker, clock)
    starter = Starter(
        lines, proposals, gates, riskiest_last, slots, rollouts, recorder, workloads, ledger, clock
    )
    groups = Groups(decisions, related, ledger, registry, workloads)

    inheritance = PolicyInheritance(policies, workloads, ledger, clock)
    return Reconciler(
        policies=policies,
        loader=Loader(workloads, cluster, related, inheritance, ledger, recorder, reporter),
        requests=RequestReader(recorder, ledger, clock, has_admission_policy),
        gates=gates,
        rollouts=rollouts,
        cleanup=Cleanup(targets.cluster, workloads, ledger, recorder),
        stuck_pods=StuckPods(observer, workloads, targets.cluster, rechecker, recorder, ledger, clock),
        running=RunningImages(policies, observer, ledger, waiters, clock),
        coordinator=Coordinator(policies, decisions, groups, starter, riskiest_last, slots, waiters),
        status=StatusReporter(reporter, clock, on_report),
    )
