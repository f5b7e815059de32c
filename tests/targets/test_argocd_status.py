"""Statuses of Argo CD and Flux that are hard to hold still in a cluster."""

import pytest

from tests.rollout.test_machine import NEW, OLD, at, pod, restarted, rollout, step_of, stuck, workload
from updater.ledger.progress import Receipt
from updater.ledger.rollouts import Rollback
from updater.rollout.step import Observation
from updater.targets.git.argocd import ArgoApplication
from updater.targets.git.flux import FluxObject
from updater.targets.git.member_write import MemberWrite
from updater.targets.git.plan import GitPlan
from updater.targets.status import Sync

RELEASE, REVERT = "b" * 40, "c" * 40
PLAN = GitPlan(repository="deploy", branch="main", edits={}, last_sync="1")


class KnownCommits(MemberWrite):
    async def is_in_commit(self, revision):
        return {RELEASE: True, REVERT: False}.get(revision)

    def is_written_to(self, url, branch):
        return True

    def is_in_values(self, values):
        return True


def updating(image=NEW, plan=PLAN):
    return KnownCommits(workload(image=image), rollout(deploy_timeout=600), plan, None, None)


def reverting(image=NEW, cause="RolloutFailed"):
    member = rollout(
        "revert-pending",
        deploy_timeout=600,
        receipt=Receipt(commit=REVERT),
        rollback=Rollback(cause=cause, why=""),
    )
    return KnownCommits(workload(image=image), member, PLAN, None, None)


def application(revision, *results, phase="Running", retries=0, head=None, ended=None, **options):
    operation = {
        "phase": phase,
        "startedAt": "2",
        "finishedAt": ended,
        "retryCount": retries,
        "operation": {"initiatedBy": {"automated": True}, "sync": {"revision": revision} | options},
        "syncResult": {"revision": revision, "resources": results},
    }
    return ArgoApplication(
        {
            "metadata": {"name": "web", "namespace": "argocd"},
            "spec": {
                "source": {"repoURL": "https://git.example.com/deploy"},
                "syncPolicy": {"automated": {}},
            },
            "status": {"operationState": operation, "sync": {"revision": head or revision}},
        }
    )


def deployment(image, name="web", phase="Running"):
    return {"kind": "Deployment", "namespace": "shop", "name": name, "hookPhase": phase, "images": [image]}


def hook(kind, image, phase):
    return {"kind": "Job", "name": "migrate", "hookType": kind, "hookPhase": phase, "images": [image]}


@pytest.mark.parametrize(
    ("syncing", "write", "is_ended"),
    [
        (application(RELEASE, deployment(NEW)), reverting(), True),
        (application(RELEASE, hook("PreSync", NEW, "Failed"), retries=1, ended="3"), reverting(OLD), True),
        (application(RELEASE, hook("PreSync", NEW, "Running"), retries=1), reverting(OLD), False),
        (application(REVERT, hook("PreSync", NEW, "Failed"), retries=1, ended="3"), reverting(OLD), False),
        (application(RELEASE, hook("PreSync", NEW, "Succeeded"), retries=1, ended="3"), reverting(), False),
        (application(REVERT, deployment(OLD)), reverting(), False),
        (application(REVERT, deployment(OLD)), reverting(OLD), False),
        (application(RELEASE, deployment(NEW), hook("PreSync", NEW, "Succeeded")), reverting(), False),
        (
            application(RELEASE, deployment(NEW), hook("PreSync", NEW, "Succeeded")),
            reverting(cause="Requested"),
            True,
        ),
    ],
)
async def test_which_sync_may_be_ended(syncing, write, is_ended):
    assert bool(await syncing.why_to_end_sync(write)) is is_ended


async def test_a_person_hears_that_a_retry_has_migrated_after_the_revert():
    retried = application(RELEASE, deployment(NEW), hook("PreSync", NEW, "Succeeded"), retries=1)

    sync = await retried.sync(reverting(), None, is_owner=True)

    assert (sync.command, "may have migrated data" in sync.detail) == ("argocd app terminate-op web", True)


@pytest.mark.parametrize(("phase", "outcome"), [("Running", "RolloutStalled"), ("Failed", "RolledBack")])
async def test_a_rollback_ends_only_with_the_releases_sync(phase, outcome):
    write = reverting(OLD)
    failing = application(RELEASE, hook("PreSync", NEW, "Failed"), phase=phase, retries=1)

    sync = await failing.sync(write, None, is_owner=True)

    step = step_of(write.rollout, Observation(workload=write.workload, now=at(1), sync=sync))
    assert step.event.outcome == outcome


@pytest.mark.parametrize(("head", "command"), [(RELEASE, ""), ("d" * 40, "argocd app terminate-op web")])
async def test_another_workloads_hook_is_no_fault_of_the_release(head, command):
    results = deployment(NEW), deployment("api:2.0", "api"), hook("Sync", "api:2.0", "Failed")

    sync = await application(RELEASE, *results, retries=1, head=head).sync(updating(), None, is_owner=True)

    assert (sync.failure, sync.obstacle, sync.command) == ("", "failed", command)


@pytest.mark.parametrize(
    ("options", "counts"), [({}, True), ({"dryRun": True}, False), ({"resources": [{"name": "web"}]}, False)]
)
async def test_only_a_whole_sync_is_a_success(options, counts):
    synced = application(RELEASE, deployment(NEW), phase="Succeeded", **options)

    assert (await synced.sync(updating(), None, is_owner=True)).has_succeeded is counts


@pytest.mark.parametrize(
    ("results", "has_early_hook", "migration"),
    [
        ([hook("Sync", NEW, "Running")], False, "done"),
        ([hook("PostSync", NEW, "Running")], False, ""),
        ([], True, "done"),
        ([], False, ""),
    ],
)
async def test_a_success_that_only_the_history_shows_has_run_its_migration(
    results, has_early_hook, migration
):
    running = application(RELEASE, *results)
    running.item["status"]["history"] = [{"deployStartedAt": "2", "revision": RELEASE}]
    write = updating(plan=PLAN.replace(has_early_hook=has_early_hook))

    sync = await running.sync(write, None, is_owner=True)

    assert (sync.has_succeeded, sync.migration) == (True, migration)


@pytest.mark.parametrize(("has_early_hook", "phase"), [(False, "reverting"), (True, "done")])
def test_if_the_sync_cannot_be_read_the_render_tells_of_a_migration(has_early_hook, phase):
    write = updating(plan=PLAN.replace(has_early_hook=has_early_hook))
    crashing = [pod(restarted(3, ready=False))]
    seen = Observation(
        workload=workload(stuck()), now=at(1), sync=Sync(migration=write.migration), pods=crashing
    )

    assert step_of(write.rollout, seen).rollout.phase == phase


@pytest.mark.parametrize(("generation", "has_failed"), [(2, True), (4, False)])
async def test_a_helm_releases_condition_counts_only_for_its_generation(generation, has_failed):
    conditions = [
        {
            "type": kind,
            "status": status,
            "reason": "UpgradeFailed",
            "message": "timed out",
            "observedGeneration": 2,
        }
        for kind, status in [("Ready", "False"), ("Released", "False"), ("Remediated", "True")]
    ]
    release = FluxObject(
        {
            "kind": "HelmRelease",
            "metadata": {"name": "web", "namespace": "shop", "generation": generation},
            "spec": {},
            "status": {"history": [{"version": 5}], "conditions": conditions},
        }
    )

    sync = await release.sync(updating(OLD, PLAN.replace(is_inline=True)), is_owner=True)

    assert bool(sync.failure) is has_failed
