"""Workloads, a branch and its pull requests as plain values, around the real reconciler and ledger.

Time moves in ticks. In each, people merge, the deployer syncs, the controllers act, and everything is reconciled.
"""

import contextlib
import json
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import NamedTuple

from tests.matrix.cells import NEW, OLD
from tests.matrix.model_targets import Branch, CommitModel, PullRequestModel
from tests.support.in_process import ListLog
from tests.support.scene import ALWAYS, tagged
from tests.support.update_policies import manifest
from updater.config.delegation import Delegation
from updater.config.load import load_config
from updater.config.update_policy import UpdatePolicy
from updater.coordination.related import Related
from updater.daemon.wiring import Outside, build_reconciler
from updater.decide.own_login import OwnLogin
from updater.kube.workload_cache import WorkloadCache
from updater.ledger.controls import Control
from updater.ledger.ledger import Ledger
from updater.ledger.shard import FORMAT
from updater.model.image import digest_of
from updater.model.pod import ContainerStatus, Job, JobRepositories, JobStatus, Pod, Termination
from updater.model.workload import Container, Key, Status, Workload
from updater.net.cache import SingleFlightCache
from updater.policy.policies import Policies
from updater.report.reporter import Reporter
from updater.targets.patch import PatchTarget
from updater.targets.target import Targets

TICK = timedelta(seconds=10)
ROLLOUT = {"soak": "20s", "timeout": "100s"}

_MAX_TICKS = 60
_QUIET_TICKS = 4


class Killed(BaseException):
    """No handler of the daemon's sees it, as with SIGKILL."""


class StoredLedger(Ledger):
    """Its ConfigMaps are a dictionary, so what it hasn't written is lost in a restart."""

    def __init__(self, config_maps, step=lambda: None):
        super().__init__(None, "ops", "updater")
        self._config_maps, self._step = config_maps, step
        for name, data in config_maps.items():
            metadata = {"name": name, "resourceVersion": "1"}
            self._shards[name].adopt({"metadata": metadata, "data": data | {"format": str(FORMAT)}})

    async def _write(self, shards, name=None, _wait_until=0):
        for each in shards:
            if (values := dict(each.values)) != self._config_maps.get(each.name, {}):
                self._step()
                self._config_maps[each.name] = values


class ModelCronJob(NamedTuple):
    repository: str = "tools"
    seconds: int = 15
    fails: bool = False


class ModelJob(NamedTuple):
    cron_job: str
    started: datetime
    image: str
    template: ModelCronJob

    @property
    def ends(self):
        return self.started + timedelta(seconds=self.template.seconds)

    def status(self, name, now):
        fails, has_ended = self.template.fails, now >= self.ends
        end = Termination("Error" if fails else "Completed", int(fails)) if has_ended else None
        container = ContainerStatus(
            name="job", image=self.image, runs_to_completion=True, running=not end, terminated=end
        )
        pod = Pod(
            name=name,
            uid=name,
            created=self.started,
            ready=False,
            since=self.started,
            containers=(container,),
        )
        return JobStatus([pod], end and Job(name, self.ends, {}, "it failed" * fails))


class ModelCluster(WorkloadCache):
    """A workload has one pod, which takes a tick to start."""

    def __init__(self, model):
        super().__init__(None, (), bool)
        self._model, self._uids, self._pods, self.scaled_to_zero = model, count(), {}, set()
        self.cron_jobs, self.jobs, self.is_connected = {}, {}, True

    def create(self, name, image, **fields):
        workload = Workload("Deployment", "shop", name, str(next(self._uids)), {"part-of": "shop"})
        self.set_image(replace(workload, **fields), image)

    def set_image(self, workload, image):
        changed = replace(
            workload,
            containers=(Container("app", image),),
            generation=workload.generation + 1,
            status=replace(
                workload.status, observed=False, wanted=int(workload.name not in self.scaled_to_zero)
            ),
        )
        self.from_files[workload.key] = changed
        return changed

    async def with_controller_status(self, workload, *, fresh=False):
        return workload

    def run_controllers(self):
        for workload in [each for each in self if not each.status.observed]:
            if not workload.status.wanted:
                self.from_files[workload.key] = replace(workload, status=Status(wanted=0))
                continue
            image, now = workload.image_of("app"), self._model.now
            fault = self._model.faults.get(digest_of(image))
            container = ContainerStatus(
                name="app", image=image, ready=not fault, running=not fault, started=now
            )
            if fault == "CrashLoopBackOff":
                container = replace(
                    container, waiting=fault, restarts=3, last_terminated=Termination("Error", 1, now, now)
                )
            name = f"{workload.uid}-{workload.generation}"
            pod = Pod(name=name, uid=name, created=now, ready=not fault, since=now, containers=(container,))
            self._pods[workload.uid] = replace(pod, unscheduled=fault) if fault == "Unschedulable" else pod
            status = Status(wanted=1, existing=1, updated=1, ready=int(not fault), unfinished=fault or "")
            self.from_files[workload.key] = replace(workload, status=status)

    async def fetch(self, key):
        return self.get(key)

    async def pods(self, workload):
        return [self._pods[workload.uid]] if workload.uid in self._pods else []

    async def cron_job_repositories(self, key):
        template = self.cron_jobs.get(key.name)
        return template and JobRepositories({template.repository}, {template.repository})

    async def create_job(self, cron_job, edit, guard):
        if guard:
            await guard()
        name, template = edit.keywords["name"], self.cron_jobs[cron_job.name]
        if name not in self.jobs:
            with self._model.writing(("job", cron_job.name, name)):
                image = edit.keywords["images"].get(template.repository, template.repository)
                self.jobs[name] = ModelJob(cron_job.name, self._model.now, image, template)
        return ""

    async def job_status(self, namespace, name):
        return self.jobs[name].status(name, self._model.now) if name in self.jobs else None

    async def redeployed_by(self, workload, container):
        return ""

    async def patch(self, workload, spec, guard=None, metadata=None):
        [container] = spec["template"]["spec"]["containers"]
        if guard:
            await guard()
        with self._model.writing(("patch", workload.name, container["image"])):
            return self.set_image(workload, container["image"])


@dataclass
class Daemon:
    reconciler: object
    related: Related
    ledger: Ledger


class Model:
    """`releases` has the old and the new image of each repository."""

    def __init__(self, cell, releases, registry, directory, kill_at=None):
        self.cell, self.now, self.ticks = cell, datetime(2027, 1, 1, tzinfo=UTC), 0
        self.log, self.written, self.steps = ListLog(), [], 0
        self._registry, self._kill_at, self._config_maps, self._controls = registry, kill_at, {}, {}
        self._old = {name: tagged(releases[each, OLD]) for name, each in cell.workloads.items()}
        self.release = releases[cell.workloads[cell.subject], NEW]
        self.faults = {self.release.digest: cell.fault}
        self.cluster, self.branch = ModelCluster(self), Branch(self._old, is_one_line=cell.has_line)
        for name, image in self._old.items():
            self.cluster.create(name, image)
        self._config = directory / "config.yaml"
        self.configure(cell.policies(**ROLLOUT))

    def add(self, name, image, **fields):
        self.branch.images[name] = str(image)
        self.cluster.create(name, str(image), **fields)

    def configure(self, policies):
        common = {"maintenance": ALWAYS, "verify": [{"unsigned": {}}]}
        git = [{"name": "deploy", "url": "https://git.example/a/b", "forge": "gitea", "tokenFile": "token"}]
        self._config.with_name("token").write_text("unused")
        self._config.write_text(
            json.dumps({"version": 1, "git": git, "policies": [common | each for each in policies]})
        )
        config, cache = load_config(self._config), SingleFlightCache()
        self._policies = Policies(config.build_policies(self.cluster, cache))
        self._delegation = Delegation(config, self._policies, self.cluster, cache)
        self.daemon = None

    def set_teams(self, **specs):
        """Replaces the UpdatePolicies."""
        self._delegation.set(
            "shop", (UpdatePolicy.read(manifest(name, "shop", **each)) for name, each in specs.items())
        )
        for workload in self.cluster if self.daemon else ():
            self.daemon.related.note(workload)

    def seconds(self):
        return self.now.timestamp()

    def step(self):
        """A moment at which the daemon may be killed. Its other tasks end at their next one."""
        self.steps += 1
        if self.steps == self._kill_at or self.daemon is None:
            self.daemon = None
            raise Killed

    @contextlib.contextmanager
    def writing(self, *writes):
        self.step()
        yield
        self.written += writes
        self.step()

    async def tick(self):
        self.now, self.ticks = self.now + TICK, self.ticks + 1
        if self.cell.target == "manual-merge":
            self.branch.merge_all()
        for workload in self.cluster if self.cell.target != "patch" else ():
            if workload.image_of("app") != (image := self.branch.images[workload.name]):
                self.cluster.set_image(workload, image)
        self.cluster.run_controllers()
        daemon = self.start()
        with contextlib.suppress(Killed):
            keys = {*self.cluster.from_files, *daemon.ledger.workloads.keys_except(())}
            for key in sorted({daemon.related.of(each)[0] for each in keys}):
                await daemon.reconciler.reconcile(key, once=False)
            await daemon.ledger.flush()

    def start(self):
        """Unless the daemon runs already."""
        self.daemon = self.daemon or self._new_daemon()
        self.daemon.ledger.controls.adopt({"data": self._controls})
        return self.daemon

    def _new_daemon(self):
        ledger, patch = (
            StoredLedger(self._config_maps, self.step),
            PatchTarget(self.cluster, self.cluster, "updater"),
        )
        related = Related(self._policies, ledger.sets)
        for workload in self.cluster:
            related.note(workload)
        targets, reporter = Targets({"patch": patch} | self._git_targets(), patch), Reporter(self.log)
        outside = Outside(
            workloads=self.cluster,
            cluster=self.cluster,
            nodes=None,
            registry=self._registry,
            charts=None,
            targets=targets,
            ledger=ledger,
            reporter=reporter,
            clock=lambda: self.now,
            own_login=OwnLogin(self._policies, self.cluster, ledger),
        )
        return Daemon(build_reconciler(outside, self._policies, related, dry_run=False), related, ledger)

    def _git_targets(self):
        return {
            "commit": CommitModel(self, self._policies),
            "pull_request": PullRequestModel(self, self._policies),
        }

    async def until(self, condition):
        for _ in range(_MAX_TICKS):
            if await condition():
                return True
            await self.tick()
        return False

    async def run(self, ticks):
        for _ in range(ticks):
            await self.tick()

    async def stays_quiet(self):
        before = len(self.written)
        await self.run(_QUIET_TICKS)
        return len(self.written) == before

    def _subject(self):
        return self.cluster.get(Key("Deployment", "shop", self.cell.subject))

    def set_control(self, **fields):
        control = Control(id=str(self.ticks), at=self.now, **fields)
        self._controls[control.key] = control.encode()

    def lift_controls(self):
        self._controls.clear()

    async def block(self):
        self.set_control(image=tagged(self.release), rollback=True)

    async def undo(self):
        if self.cell.target != "patch":
            self.branch.commit({self.cell.subject: self._old[self.cell.subject]})
        elif self._subject().image_of("app") != (old := self._old[self.cell.subject]):
            self.cluster.set_image(self._subject(), old)

    async def delete(self):
        del self.cluster.from_files[self._subject().key]

    async def make_anew(self):
        await self.delete()
        self.cluster.create(self.cell.subject, self.branch.images[self.cell.subject])
        if self.daemon:
            self.daemon.related.note(self._subject())

    async def kill(self):
        self.daemon = None

    def records(self):
        return [each.fields() for each in self.log.records]

    async def ledger(self):
        return StoredLedger(self._config_maps)

    async def images(self):
        return {each.name: each.image_of("app") for each in self.cluster}

    async def images_in_git(self):
        return self.branch.images

    async def open_pull_requests(self):
        return [each.url for each in self.branch.pulls if each.state == "open"]

    async def writes(self):
        return self.written
