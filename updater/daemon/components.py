"""Builds the components for one config, and wires them together."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Container
from dataclasses import dataclass
from functools import partial
from typing import Any

from updater.aliases.choice import Alias
from updater.aliases.controller import AliasReconciler
from updater.config.delegation import Delegation
from updater.config.schema import Config
from updater.coordination.related import Related
from updater.daemon.controls import ControlsWatcher
from updater.daemon.gitops import build_gitops
from updater.daemon.team_status import TeamStatusWriter
from updater.daemon.update_policies import UpdatePolicies
from updater.daemon.update_policy_status import StatusWriter
from updater.daemon.wiring import Outside, build_reconciler
from updater.decide.own_login import OwnLogin
from updater.git.branches import Branches
from updater.kube.api import Api
from updater.kube.cluster import Cluster
from updater.kube.custom_informer import CustomInformer
from updater.kube.informer import Informer
from updater.kube.nodes import Nodes
from updater.kube.queue import Lane, WorkQueue
from updater.kube.workload_cache import WorkloadCache
from updater.kube.writer import Writer
from updater.ledger.keys import entry_name, shard_number
from updater.ledger.ledger import Ledger
from updater.model.image import ImageRef, parse_image
from updater.model.policy_ids import namespace_of
from updater.model.time import Clock, system_clock
from updater.model.workload import CANARY_LABEL, Key, Workload
from updater.net.cache import SingleFlightCache
from updater.policy.policies import Policies
from updater.policy.policy import Policy
from updater.reconcile.reconciler import Reconciler
from updater.reconcile.result import Result
from updater.reconcile.status import Listener
from updater.registry.client import Registry, own_login_advice
from updater.report.reporter import Reporter
from updater.targets.patch import PatchTarget
from updater.targets.target import Targets

# Many, so that many workloads share one write of the ledger. The API client has its own, lower limit.
_WORKERS = 192
# Rollouts never wait behind new decisions. Updates to Git wait for their push, so more of them make fewer commits.
_OTHER_POOLS = {"rollouts": 256, "git": 1024}


@dataclass(frozen=True, slots=True)
class Components:
    config: Config
    policies: Policies
    workloads: WorkloadCache
    cluster: Cluster
    ledger: Ledger
    registry: Registry
    branches: Branches
    reporter: Reporter
    related: Related
    reconciler: Reconciler
    aliases: AliasReconciler | None
    controls: ControlsWatcher | None
    team_status: TeamStatusWriter | None
    update_policies: UpdatePolicies
    policy_status: StatusWriter | None
    kinds_changed: asyncio.Event
    """Set when `kind_problems` may give another answer."""

    def kind_problems(self, policy: Policy) -> tuple[str, ...]:
        own = (each for each in self.workloads.custom_informers if each.name in policy.selection.kinds)
        return tuple(dict.fromkeys(each.problem for each in own if each.problem))

    @property
    def informers(self) -> list[Informer[Any]]:
        return [*self.workloads.informers.values(), *(self.aliases.informers if self.aliases else ())]

    async def reconcile(
        self, key: Key, *, advance_only: bool = False, once: bool = True
    ) -> dict[Key, Result]:
        try:
            return await self.reconciler.reconcile(key, advance_only=advance_only, once=once)
        except Exception as error:  # noqa: BLE001 - one workload must not stop the others
            return self.reconciler.fail(key, self.reporter.bug(error))

    def first_of(self, key: Key) -> Key:
        """The key that is queued for the workload, and for all that move with it."""
        return self.related.of(key)[0]

    def restore_queues(self) -> None:
        """A single pass goes on with the queues for slots that the last one left."""
        self.reconciler.coordinator.slots.restore_queues(self.policies, self.workloads, self.first_of)

    def queue(self, work: Callable[[Key], Awaitable[None]]) -> WorkQueue[Key]:
        return WorkQueue(work, _WORKERS, self._lane, _OTHER_POOLS)

    def all_keys(self, except_in: Container[Key] = ()) -> list[Key]:
        """Every workload that is selected or in the ledger, sorted by the ledger's ConfigMap."""
        keys = [each.key for each in self.workloads if CANARY_LABEL not in each.labels]
        for key in self.ledger.workloads.keys_except({entry_name(key) for key in keys}):
            informer = self.workloads.informer_for(key)
            keys += [key] if informer is None or informer.synced.is_set() else []
        return sorted((each for each in keys if each not in except_in), key=shard_number)

    def repositories_of(self, key: Key) -> set[tuple[str, Policy]]:
        """The repositories in which the workload's updates are looked for, each with the policy that looks."""
        workload = self.workloads.get(key)
        return {
            (policy.source.locate(image).full_repository, policy)
            for policy, owned in (self.policies.owners(workload) if workload else {}).items()
            for each in owned
            if (image := parse_image(each.image))
        }

    def prune_releases(self) -> None:
        if self.ledger.problem:
            return
        self.ledger.workloads.expire_deleted(system_clock())
        images = {
            each.image for one in map(self.ledger.with_images, self.workloads) for each in one.containers
        }
        images |= {each.source.base_image or "" for each in self.policies.in_order}
        in_use = list(filter(None, map(parse_image, images)))
        if all(each.synced.is_set() for each in self.workloads.informers.values()):
            self.ledger.releases.expire({each.full_repository for each in in_use}, system_clock())
        self.ledger.releases.prune(each.digest for each in in_use if each.digest)
        self.reconciler.loader.inheritance.forget_deleted_teams()

    async def refresh_ledger(self) -> None:
        await self.ledger.refresh()
        if self.ledger.problem:
            self.reporter.problem("ledger", f"the ledger can't be read: {self.ledger.problem}")
        self.reporter.problem("damaged entries", self.ledger.damage)

    def _lane(self, key: Key) -> Lane:
        """One for each set of policies and registries, since either may be slow.

        A rollout changes its pool once its controller has seen the patch, because its pods must then be watched.
        """
        workload = self.workloads.get(key)
        owners = self.policies.owners(workload) if workload else {}
        images = (parse_image(each.image) for owned in owners.values() for each in owned)
        is_rolling = self.ledger.sets.has_rollout(key) and (workload is None or workload.status.observed)
        pool = "rollouts" if is_rolling else "git" if any(each.git for each in owners) else ""
        # A team's lane is its namespace, or it could take more workers by having more UpdatePolicies.
        return Lane(
            (
                *(namespace_of(each.name) or each.name for each in owners),
                *sorted({each.host for each in images if each}),
            ),
            pool,
        )


def _report_kind(reporter: Reporter, informer: CustomInformer, changed: asyncio.Event, problem: str) -> None:
    reporter.problem(informer, problem, "warning")
    changed.set()


@contextlib.asynccontextmanager
async def build(  # noqa: PLR0913 - keywords
    config: Config,
    api: Api | None,
    reporter: Reporter,
    *,
    dry_run: bool,
    clock: Clock = system_clock,
    has_admission_policy: bool = False,
    ledger: Ledger | None = None,
    on_report: Listener | None = None,
) -> AsyncIterator[Components]:
    """Without an `api`, there are no workloads until the caller fills `workloads.from_files`.

    `on_report` is for a command that shows the decisions to the person who runs it.
    """
    kinds = config.build_kinds()
    cluster, cache = Cluster(api, kinds), SingleFlightCache()
    namespace = api.login.own_namespace if api else ""
    own_pod = (namespace, os.environ.get("HOSTNAME", "")) if "KUBERNETES_SERVICE_HOST" in os.environ else None
    policies = Policies(config.build_policies(cluster, cache), own_pod)
    ledger = ledger or Ledger(
        api, namespace, config.instance, read_only=dry_run, on_error=partial(reporter.log.message, "error")
    )
    ledger.releases.policies_ignoring_age = {
        each.name for each in policies.in_order if not each.reads_first_seen
    }

    related, kinds_changed = Related(policies, ledger.sets), asyncio.Event()

    def should_keep(workload: Workload) -> bool:
        related.note(workload)
        is_canary = CANARY_LABEL in workload.labels
        return is_canary or bool(policies.may_own(workload)) or workload.key in ledger.workloads

    workloads = WorkloadCache(api, config.scopes, should_keep, kinds)
    for informer in workloads.custom_informers:
        informer.seconds_between_looks = min(informer.seconds_between_looks, config.interval.total_seconds())
        informer.on_problem = partial(_report_kind, reporter, informer, kinds_changed)
    if any(each.git for each in policies.in_order):
        workloads.unselected = {}
    update_policies = UpdatePolicies(
        Delegation(config, policies, cluster, cache), policies, workloads, related, reporter
    )
    if api and config.policies and (policies.delegates or not dry_run):
        update_policies.connect(api, config.namespaces, config.interval.total_seconds())
    aliases = [Alias(each.namespace, each.name, each.follow) for each in config.aliases]
    reporter.start_config([each.key for each in aliases])
    own_login = OwnLogin(policies, cluster, ledger)

    async def warn_unless_served(workload: Workload, image: ImageRef) -> bool:
        """A person's own login serves them everywhere, but they should hear where the daemon's wouldn't."""
        needs_ours = api and (workload.release or not await cluster.pull_secrets(workload.pull_identity))
        if needs_ours and not await own_login.serves(workload, image):
            reporter.log.message("warning", own_login_advice(image, workload), **workload.key.fields)
        return True

    registry = Registry(
        config.hosts,
        cache,
        cluster.pull_secrets if api else None,
        reporter.metrics.count_request,
        own_login=warn_unless_served if on_report else own_login.serves,
        refuses_local=True,
        mirrors=[each.build() for each in config.mirrors],
    )
    writer = Writer(api, workloads)
    patch = PatchTarget(writer, workloads, config.instance)
    async with (
        registry,
        build_gitops(
            config,
            api,
            policies=policies,
            workloads=workloads,
            cluster=cluster,
            registry=registry,
            writer=writer,
            cache=cache,
            clock=clock,
        ) as gitops,
    ):
        workloads.read_charts = gitops.releases.read
        targets = Targets({"patch": patch, **gitops.targets}, patch)
        outside = Outside(
            workloads,
            cluster,
            Nodes(api, cache),
            registry,
            gitops.charts,
            targets,
            ledger,
            reporter,
            clock,
            own_login,
        )
        reconciler = build_reconciler(
            outside,
            policies,
            related,
            dry_run=dry_run,
            has_admission_policy=has_admission_policy,
            on_report=on_report,
        )
        yield Components(
            config,
            policies,
            workloads,
            cluster,
            ledger,
            registry,
            gitops.branches,
            reporter,
            related,
            reconciler,
            AliasReconciler(api, aliases, config.instance, reporter, dry_run=dry_run) if api else None,
            ControlsWatcher(api, ledger, reporter, reports=not dry_run) if api else None,
            TeamStatusWriter(api, ledger, reporter) if api and config.team_status and not dry_run else None,
            update_policies,
            StatusWriter(api, update_policies, policies, workloads, ledger, reporter)
            if api and not dry_run
            else None,
            kinds_changed,
        )
