"""Builds the targets whose writes another tool deploys, and what reads and renders charts. They share much."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from updater.charts.comparer import ChartComparer
from updater.charts.found import ChartsInGit
from updater.charts.logins import Logins
from updater.charts.reader import ReleaseReader
from updater.config.schema import Config
from updater.git.branches import Branches
from updater.kube.api import Api
from updater.kube.cluster import Cluster
from updater.kube.login import KubeconfigFlags, Login
from updater.kube.object_reader import ArgoCdCluster, ObjectReader
from updater.kube.workload_cache import WorkloadCache
from updater.kube.writer import Writer
from updater.ledger.update_sets import TargetName
from updater.manifests.differ import Differ
from updater.manifests.render.charts import Charts
from updater.manifests.render.comparer import Comparer
from updater.manifests.render.renderer import Renderer
from updater.model.time import Clock
from updater.net.cache import SingleFlightCache
from updater.policy.policies import Policies
from updater.registry.client import Registry
from updater.targets.chart_patch import ChartPatchTarget
from updater.targets.chart_readers import ChartReaders
from updater.targets.git.commit import CommitTarget
from updater.targets.git.locator import Locator, PolicyCheckouts
from updater.targets.git.planner import Planner
from updater.targets.git.pull_request import PullRequestTarget
from updater.targets.git.readers import ReaderFinder
from updater.targets.git.syncs import Syncs
from updater.targets.target import Target

# A new Application must count as a reader at once, and not only after the next poll.
_OBJECT_SECONDS = 5


class GitOps(NamedTuple):
    targets: dict[TargetName, Target]
    branches: Branches
    releases: ReleaseReader
    charts: ChartComparer


@contextlib.asynccontextmanager
async def build_gitops(  # noqa: PLR0913 - keywords
    config: Config,
    api: Api | None,
    *,
    policies: Policies,
    workloads: WorkloadCache,
    cluster: Cluster,
    registry: Registry,
    writer: Writer,
    cache: SingleFlightCache,
    clock: Clock,
) -> AsyncIterator[GitOps]:
    """`cache` is cleared at each poll."""
    async with contextlib.AsyncExitStack() as stack:
        argocd = None
        if api and config.argocd:
            login = await Login.find(KubeconfigFlags(Path(config.argocd.kubeconfig_file)))
            argocd = ArgoCdCluster(
                await stack.enter_async_context(Api(login, api.may_write)), config.argocd.destination
            )
        recent, fresh = (ObjectReader(api, SingleFlightCache(age), argocd) for age in (_OBJECT_SECONDS, 0))
        branches = Branches((each.build() for each in config.git), cache)
        locator, syncs = Locator(branches, recent), Syncs(branches, recent, fresh, clock)
        custom = filter(None, (workloads.kinds.custom(name) for name, _ in config.scopes))
        comparer = Comparer(Renderer(Charts(registry.public_chart)), custom)
        chart_readers = ChartReaders(policies, workloads, recent)
        readers = ReaderFinder(policies, workloads, cluster, locator, cache)
        parts = branches, Planner(policies, locator, readers, chart_readers, comparer, syncs), syncs
        commit = CommitTarget(*parts)
        for each in (branches, locator, commit):
            stack.push_async_callback(each.aclose)
        checkouts = PolicyCheckouts(locator, [each.settings for each in branches.remotes.values()])
        in_git = ChartsInGit(checkouts, [each.url for each in checkouts.allowed])
        yield GitOps(
            {
                "commit": commit,
                "pull_request": PullRequestTarget(*parts, config.instance, clock),
                "chart_patch": ChartPatchTarget(writer, workloads, chart_readers, syncs),
            },
            branches,
            ReleaseReader(cluster, fresh, in_git, Logins(cluster, cache)),
            ChartComparer(Differ(recent, checkouts, comparer), fresh, registry, workloads.kinds),
        )
