"""A `job` entry of `rollout.before` or `rollout.checks`: which CronJob it names, and the Job that is made from it."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from updater.kube.cluster import Cluster
from updater.ledger.job_runs import JobRun
from updater.ledger.rollouts import Rollout
from updater.model.errors import CheckError
from updater.model.image import digest_of, repository_of
from updater.model.kinds import bare_kind
from updater.model.measurement import NoData
from updater.model.pod import JobRepositories
from updater.model.workload import Key, Workload

# With a dash, a Job's name then has the 63 characters that a label's value may.
_MAX_PREFIX, _HASH_LENGTH = 52, 10


class MissingCronJobError(CheckError):
    pass


@dataclass(frozen=True, slots=True)
class JobStep:
    name: str
    cron_job: str
    """With `{name}` for the workload's."""
    timeout: timedelta | None
    use_release: bool
    optional: bool
    only_in: str = ""
    """The namespace of the UpdatePolicy that names it. A chart's workloads may be in another."""

    def cron_job_of(self, workload: Workload) -> Key:
        return Key("CronJob", workload.pods_namespace, self.cron_job.replace("{name}", workload.name))

    async def find(self, cluster: Cluster, workload: Workload) -> "JobTemplate | None":
        """None if it is optional, and the workload has no such CronJob. Raises CheckError."""
        key = self.cron_job_of(workload)
        if self.only_in not in {"", key.namespace}:
            raise MissingCronJobError(
                f"{self.name} can't be used: an UpdatePolicy runs no Job in another namespace"
            )
        if (repositories := await cluster.cron_job_repositories(key)) is not None:
            return JobTemplate(self, key, repositories)
        if self.optional:
            return None
        raise MissingCronJobError(
            f"{self.name} needs {key}, which doesn't exist; create it, or set `optional: true`"
        )


@dataclass(frozen=True, slots=True)
class JobCheck:
    job: JobStep
    every: timedelta
    """Between one Job's end and the next one's start."""
    failures: int
    no_data: NoData


class JobTemplate(NamedTuple):
    """A step whose CronJob exists."""

    step: JobStep
    cron_job: Key
    repositories: JobRepositories

    def images_from(self, rollouts: Iterable[Rollout]) -> dict[str, str]:
        """Under `useRelease`: the new image for each of its repositories that these update."""
        found: dict[str, str] = {}
        for rollout in rollouts if self.step.use_release else ():
            # With `baseImage`, the CronJob may still name the repository that the workload leaves.
            left = {repository_of(each.previous): each.image for each in rollout.changes.values()}
            found = left | {repository_of(each): each for each in reversed(rollout.images)} | found
        return {repository: each for repository, each in found.items() if repository in self.repositories.all}

    def new_run(
        self, rollout: Rollout, workload: Workload, images: Mapping[str, str], *attempt: object
    ) -> JobRun:
        """The name comes from the workload, the release and the try. `attempt` tells a try's Jobs apart."""
        parts = (rollout.uid, *rollout.digests, rollout.started.timestamp(), self.step.name, *attempt)
        suffix = hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()[:_HASH_LENGTH]
        init = {each.name for each in workload.containers if each.init}
        _, change = min(
            rollout.changes.items(), key=lambda each: (each[1].image not in images.values(), each[0] in init)
        )
        return JobRun(
            step=self.step.name,
            cron_job=self.cron_job,
            name=f"{self.cron_job.name[:_MAX_PREFIX].rstrip('.')}-{suffix}",
            timeout=self.step.timeout.total_seconds() if self.step.timeout else None,
            images=dict(images),
            digests=tuple(
                sorted({digest_of(images[each]) for each in self.repositories.main & images.keys()})
            ),
            env={
                "UPDATER_WORKLOAD": f"{bare_kind(workload.kind)}/{workload.name}",
                "UPDATER_IMAGE": change.image,
                "UPDATER_PREVIOUS_IMAGE": change.previous,
            },
        )
