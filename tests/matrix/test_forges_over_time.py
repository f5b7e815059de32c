"""The real reconciler and pull request target, against the mocks of GitHub and GitLab, on the test's own clock."""

import contextlib
from dataclasses import replace
from datetime import timedelta

import pytest
import yaml

from tests.manifests.repository import no_chart
from tests.matrix.cells import NEW, OLD, Cell
from tests.matrix.model import ROLLOUT, Model
from tests.support.forges import GATES, MockGitHub, MockGitLab, git, push_files
from tests.support.scene import tagged
from updater.git.branches import Branches
from updater.git.errors import RateLimitedError
from updater.git.settings import RemoteSettings
from updater.kube.cluster import Cluster
from updater.kube.object_reader import ObjectReader
from updater.manifests.render.charts import Charts
from updater.manifests.render.comparer import Comparer
from updater.manifests.render.renderer import Renderer
from updater.model.request import Request
from updater.model.workload import PREFIX
from updater.net.cache import SingleFlightCache
from updater.sandbox.namespace import manifest
from updater.status.containers import containers_of
from updater.targets.git.locator import Locator
from updater.targets.git.planner import Planner
from updater.targets.git.pull_request import PullRequestTarget
from updater.targets.git.readers import ReaderFinder
from updater.targets.git.syncs import Syncs

POLL = timedelta(minutes=5)
FIRST_MINUTES = {"triggers": [{"window": {"start": "00:00", "end": "00:02"}}]}
LATER = {"triggers": [{"window": {"start": "00:01", "end": "00:02"}}]}

on_both = pytest.mark.parametrize("kind", [MockGitHub, MockGitLab])


class ForgeWorld(Model):
    """The deployer follows the mock's repository."""

    def connect(self, mock, token_file):
        forge = "github" if isinstance(mock, MockGitHub) else "gitlab"
        self.mock, self.cache, self._polled, self._deployed = (
            mock,
            SingleFlightCache(),
            self.now,
            mock.tip("main"),
        )
        settings = RemoteSettings(name="deploy", url=mock.url, token_file=str(token_file), forge=forge)
        self.branches = Branches([settings], self.cache)

    def propose(self, *arguments, **fields):
        self.configure([self.policy(*arguments, **fields)])

    def policy(self, merge="auto", revert=None, rollout=None, **policy):
        pull_request = {"merge": merge} | ({"revert": revert} if revert else {})
        write_to = {"git": {"paths": ["apps/{name}.yaml"], "pullRequest": pull_request}}
        common = {"name": "prod", "select": {"namespaces": ["shop"]}, "source": {"registry": {}}}
        return common | {"rollout": ROLLOUT | (rollout or {}), "writeTo": write_to} | policy

    def poll(self):
        self.cache.clear()
        self._polled = self.now

    async def tick(self):
        if self.now >= self._polled + POLL:
            self.poll()
        deployed, self._deployed = self._deployed, self.mock.tip("main")
        changed = (
            git(self.mock.bare, "diff", "--name-only", deployed, "main", "--", "apps")
            if deployed != self._deployed
            else ""
        )
        for path in changed.split():
            workload = yaml.safe_load(git(self.mock.bare, "show", f"main:{path}"))
            [container] = workload["spec"]["template"]["spec"]["containers"]
            self.branch.images[workload["metadata"]["name"]] = container["image"]
        await super().tick()

    async def reaches(self, condition):
        async def holds():
            return condition()

        return await self.until(holds)

    def gates(self):
        return [self.mock.gates_of(each) for each in self.mock.pulls]

    def states(self):
        return [each.state for each in self.mock.pulls]

    def said(self, outcome):
        return [each for each in self.records() if each["outcome"] == outcome]

    def shown(self):
        """What `updater status` says."""
        return [view for each in self.daemon.ledger.states() for view in containers_of(each)]

    def _git_targets(self):
        objects, clock = ObjectReader(None, self.cache), lambda: self.now
        locator, syncs = Locator(self.branches, objects), Syncs(self.branches, objects, objects, clock)
        readers = ReaderFinder(self._policies, self.cluster, Cluster(None), locator, self.cache)
        planner = Planner(self._policies, locator, readers, None, Comparer(Renderer(Charts(no_chart))), syncs)
        return {"pull_request": PullRequestTarget(self.branches, planner, syncs, "updater", clock)}


@pytest.fixture
async def world_on(client, releases, tmp_path, monkeypatch):
    async def make(kind=MockGitHub, names=("web",), ending="healthy"):
        old = tagged(releases["web", OLD])
        files = {
            f"apps/{each}.yaml": yaml.safe_dump(manifest("Deployment", each, old, None, {})) for each in names
        }
        mock = await stack.enter_async_context(kind(tmp_path, files).serve())
        (token_file := tmp_path / "forge-token").write_text(mock.token)
        world = ForgeWorld(Cell("auto-merge", "alone", ending), releases, client, tmp_path)
        world.connect(mock, token_file)
        stack.push_async_callback(world.branches.aclose)
        for name in names[1:]:
            world.add(name, old)
        mock.resets_at = int(world.seconds()) + 3600
        for module in ("rollout.observer.monotonic", "git.quota.time", "git.github.time"):
            monkeypatch.setattr(f"updater.{module}", world.seconds)
        world.propose()
        return world

    async with contextlib.AsyncExitStack() as stack:
        yield make


async def reverting(world_on, kind=MockGitHub, **pull_request):
    """The release has crashed, and the revert's pull request waits for the required check `ci`."""
    world = await world_on(kind, ending="crash")
    world.propose(**pull_request)
    mock, mock.required_checks = world.mock, ["ci"]
    mock.report(mock.tip("main"), "ci", "success")
    await world.run(1)
    mock.report(mock.pulls[0].head, "ci", "success")
    if pull_request.get("merge") == "manual":
        mock.complete_merge(mock.pulls[0], "squash")
        world.poll()
    assert await world.reaches(lambda: mock.pulls[1:])
    mock.report(mock.pulls[1].head, "ci", "pending")
    return world


@on_both
async def test_the_status_follows_the_window_and_a_pause_and_is_written_once_for_each_change(world_on, kind):
    world = await world_on(kind)
    world.propose("manual", maintenance=LATER)
    await world.run(7)
    await world.kill()
    await world.run(1)
    world.set_control(policy="prod")
    await world.run(1)
    world.lift_controls()
    await world.run(6)

    assert [state for _, state, _ in world.mock.posted] == [
        "pending",
        "success",
        "pending",
        "success",
        "pending",
    ]


async def test_an_open_status_asks_for_a_reconcile_when_the_window_ends(world_on):
    world = await world_on()
    world.propose("manual", maintenance={"triggers": [{"window": {"start": "00:00:00", "end": "00:00:17"}}]})
    await world.run(1)
    [result] = (await world.daemon.reconciler.reconcile(next(iter(world.cluster)).key, once=False)).values()
    assert (world.gates(), result.requeue_at) == (["success"], world.now + timedelta(seconds=7))


async def test_the_status_waits_for_the_whole_group(world_on):
    world = await world_on(names=("web", "worker"))
    world.propose("manual", group={"by": "part-of"}, maintenance=LATER)
    seen = []
    for workload in list(world.cluster):
        request = Request.new("now", workload.uid, world.now).model_dump_json()
        world.cluster.from_files[workload.key] = replace(workload, annotations={f"{PREFIX}now": request})
        await world.run(2)
        seen.append(world.gates())

    assert seen == [["pending", "pending"], ["success", "success"]]
    assert "Waits for the workloads that are updated with it" in [each[2] for each in world.mock.posted]


async def test_the_status_is_pending_once_an_approval_is_needed(world_on):
    world = await world_on()
    world.propose("manual")
    await world.run(1)
    world.propose("manual", rollout={"approval": True})
    await world.run(1)
    assert [each[1:] for each in world.mock.posted[1:]] == [
        ("pending", "Held as approval; `updater explain` says why")
    ]


async def test_a_persons_commit_gets_the_status_while_it_keeps_the_image(world_on):
    world = await world_on()
    world.propose("manual")
    await world.run(1)
    [pull], seen = world.mock.pulls, []
    original = git(world.mock.bare, "show", "main:apps/web.yaml")
    for files in ({"notes.txt": "mine"}, {"apps/web.yaml": original.replace(OLD, "6.6.6")}):
        push_files(world.mock.bare, files, pull.branch)
        world.poll()
        await world.run(1)
        seen += world.gates()
    await world.block()
    await world.run(2)
    assert (seen + world.gates(), pull.state) == (["success", "failure", "pending"], "open")


@on_both
async def test_with_our_status_required_it_is_merged_when_the_window_opens(world_on, kind):
    world = await world_on(kind)
    world.mock.required_checks = [GATES]
    world.propose(maintenance=LATER)
    await world.run(5)
    assert (world.states(), world.gates()) == (["open"], ["pending"])
    await world.run(1)
    assert world.states() == ["merged"]


@on_both
async def test_a_wait_for_a_slot_does_not_make_the_status_flap(world_on, kind):
    world = await world_on(kind, names=("web", "worker"))
    world.mock.required_checks = [GATES]
    world.propose(rollout={"maxConcurrent": 1, "soak": "100s"})
    assert await world.reaches(lambda: world.states() == ["merged", "merged"])
    assert [state for _, state, _ in world.mock.posted].count("pending") == 1


@on_both
async def test_a_login_that_may_not_write_statuses_gets_one_warning_and_its_merges(world_on, kind):
    world = await world_on(kind, names=("web", "worker"))
    world.mock.may_post = False
    world.propose(maintenance=LATER, rollout={"maxConcurrent": 2})
    assert await world.reaches(lambda: len(world.said("RolledOut")) == 2)
    [warning] = [each for each in world.log.messages if "commit statuses" in str(each)]
    assert GATES in str(warning)


@on_both
@pytest.mark.parametrize("is_retired", [False, True])
async def test_it_waits_a_while_for_a_check_that_earlier_commits_had(world_on, kind, is_retired):
    world = await world_on(kind)
    mock = world.mock
    mock.report(mock.tip("main"), "ci", "success")
    await world.run(20)
    assert "the check ci has not started" in world.shown()[0].reason
    mock.pulls[0].updated -= POLL
    if not is_retired:
        mock.report(mock.pulls[0].head, "ci", "success")
    await world.run(17 if is_retired else 6)
    assert world.states() == ["merged"]


async def test_it_joins_the_merge_queue_and_keeps_its_slot_there(world_on):
    world = await world_on(names=("web", "worker"))
    mock = world.mock
    mock.has_queue, mock.required_checks = True, [GATES]
    world.propose(rollout={"maxConcurrent": 1})
    await world.run(4)
    assert [each.is_queued for each in mock.pulls] == [True, False]

    mock.run_queue()

    assert await world.reaches(lambda: world.said("RolledOut"))
    assert (world.said("Updated")[0]["trigger"], len(world.said("Committed"))) == ("always", 1)
    assert not world.said("WouldUpdate")


@pytest.mark.parametrize("gate", ["window", "pause", "block", "window after a restart"])
async def test_it_leaves_the_merge_queue_when_a_gate_closes(world_on, gate):
    world = await world_on()
    world.mock.has_queue = True
    world.propose(maintenance=FIRST_MINUTES)
    await world.run(3)
    assert world.mock.pulls[0].is_queued

    if gate == "pause":
        world.set_control(policy="prod")
    elif gate == "block":
        await world.block()
    else:
        world.now += timedelta(minutes=2)
        world.daemon = world.daemon if gate == "window" else None
    await world.run(1)

    assert (world.mock.pulls[0].is_queued, world.gates()) == (False, ["pending"])
    await world.run(2)
    assert world.states() == ["closed" if gate == "block" else "open"]
    assert not world.daemon.ledger.sets.slots_taken("prod")


async def test_a_revert_goes_through_the_merge_queue_and_joins_again_if_it_is_dropped(world_on):
    world = await reverting(world_on)
    mock, revert = world.mock, world.mock.pulls[1]
    mock.has_queue, mock.required_checks = True, [GATES]
    assert await world.reaches(lambda: revert.is_queued)
    mock.leave_queue(revert)
    assert await world.reaches(lambda: "the merge queue has removed it" in world.shown()[0].reason)
    assert await world.reaches(lambda: revert.is_queued)
    await world.run(2)
    mock.run_queue()
    assert await world.reaches(lambda: world.said("RolledBack"))


@on_both
async def test_a_revert_that_falls_behind_is_refreshed_and_merged(world_on, kind):
    world = await reverting(world_on, kind)
    mock, revert = world.mock, world.mock.pulls[1]
    first, mock.must_be_up_to_date = revert.head, True
    push_files(mock.bare, {"notes.txt": "mine"})
    mock.report(first, "ci", "success")
    await world.run(4)
    assert mock.head_of(revert) != first
    mock.report(revert.head, "ci", "success")
    assert await world.reaches(lambda: world.said("RolledBack"))


@on_both
@pytest.mark.parametrize("revert", ["auto", "manual"])
async def test_a_reverts_failed_check_is_a_problem_and_a_running_one_is_not(world_on, kind, revert):
    world = await reverting(world_on, kind, revert=revert)
    await world.run(3)
    assert (world.shown()[0].state.name, world.gates()[1]) == ("RollingBack", "success")
    world.mock.report(world.mock.pulls[1].head, "ci", "failure")
    await world.run(3)
    [shown] = world.shown()
    assert (shown.state.name, "the check ci has failed" in shown.reason) == ("RevertFailed", True)


async def test_a_reverts_missing_review_is_a_problem(world_on):
    world = await reverting(world_on)
    world.mock.needs_review = True
    world.mock.report(world.mock.pulls[1].head, "ci", "success")
    assert await world.reaches(lambda: "review is missing" in world.shown()[0].reason)


@pytest.mark.parametrize(
    ("merge", "revert", "is_merged"),
    [("auto", None, True), ("auto", "manual", False), ("manual", None, False), ("manual", "auto", True)],
)
async def test_revert_says_who_merges_a_revert(world_on, merge, revert, is_merged):
    world = await reverting(world_on, merge=merge, revert=revert)
    pull = world.mock.pulls[1]
    world.mock.report(pull.head, "ci", "success")
    await world.run(4)
    assert (pull.state == "merged", "The updater merges this" in pull.body) == (is_merged, is_merged)
    assert ("until you merge this" in pull.body) != is_merged


async def test_a_revert_gets_the_reserve_that_updates_leave(world_on):
    world = await world_on(names=("web", "worker"), ending="crash")
    mock = world.mock
    world.propose("manual", "auto")
    await world.run(1)
    mock.complete_merge(mock.pulls[0], "squash")
    mock.used = 4100
    world.poll()

    assert await world.reaches(lambda: world.said("RolledBack"))

    with pytest.raises(RateLimitedError, match="kept for reverts"):
        await world.branches.forge("deploy").get(1)


@pytest.mark.slow
@pytest.mark.parametrize("waits_for", ["review", "check"])
async def test_100_waiting_pull_requests_take_less_than_half_of_the_hourly_quota(world_on, waits_for):
    """In a busy repository: GitHub's description of each pull request changes all the time."""
    world = await world_on(names=("web", *(f"web-{each}" for each in range(99))))
    mock, describe = world.mock, world.mock.describe
    mock.page_size, mock.needs_review = 100, waits_for == "review"
    mock.describe = lambda pull: describe(pull) | {"pushed_at": str(world.now)}
    if waits_for == "check":
        mock.checks["runs"] = [{"name": "ci"}]
    end = world.now + timedelta(hours=1)
    while world.now < end:
        await world.tick()
        world.now += timedelta(seconds=90)

    assert (world.states(), mock.used < mock.limit / 2) == (["open"] * 100, True)
    assert all(NEW in each.title for each in mock.pulls)
