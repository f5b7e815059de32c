"""UpdatePolicies that come and go beside groups, shared lines, waves and pauses, with no cluster."""

from datetime import timedelta

import pytest

from tests.matrix.cells import NEW, OLD, Cell
from tests.matrix.model import ROLLOUT, ModelCronJob
from tests.support.jobs import BACKUP, step
from tests.support.scene import tagged
from tests.support.update_policies import EVERYTHING, OPEN
from updater.model.workload import Key
from updater.status.containers import containers_of
from updater.ui.buttons import releases_in

INVALID = {"minAge": "soon"}
CLOSED = {"maintenance": {"triggers": [{"window": {"start": "13:00", "end": "14:00"}}]}}
WEB = {"select": {"names": ["web"]}}


def delegating(model, cell, **fields):
    made = model(cell)
    made.configure([each | {"delegate": EVERYTHING} | fields for each in cell.policies(**ROLLOUT)])
    return made


def workload(model, name):
    return model.cluster.get(Key("Deployment", "shop", name))


def updated(model):
    return {each.name for each in model.cluster if f":{NEW}@" in each.image_of("app")}


@pytest.mark.parametrize(
    ("target", "way"), [("patch", "group"), ("commit", "shared-line"), ("manual-merge", "shared-line")]
)
async def test_an_invalid_member_holds_all_that_move_with_it(model, target, way):
    shop = delegating(model, Cell(target, way, "healthy"))
    shop.set_teams(worker=INVALID)

    await shop.run(12)

    assert updated(shop) == set()
    shop.set_teams(worker={})
    await shop.run(20)
    assert updated(shop) == {"web", "worker"}


@pytest.mark.parametrize("fault", ["failed", "taken back"])
@pytest.mark.parametrize("left", ["staging", "second"])
async def test_deleting_one_lets_no_release_with_a_fault_into_the_next_wave(model, releases, fault, left):
    shop, old = model(Cell("patch", "after-staging", "healthy")), tagged(releases["web", OLD])
    shop.add("second", old)
    common = {"source": {"registry": {}}, "rollout": ROLLOUT}
    shop.configure(
        [
            common | {"name": "first", "select": {"names": ["s*"]}, "delegate": EVERYTHING},
            common | WEB | {"name": "prod", "rollout": ROLLOUT | {"after": "first"}},
        ]
    )
    shop.set_control(policy="prod")
    shop.set_teams(staging={}, second=CLOSED if fault == "failed" else {})
    await shop.run(8)
    if fault == "failed":
        shop.faults[shop.release.digest] = "CrashLoopBackOff"
        shop.set_teams(staging={}, second={})
    else:
        shop.cluster.set_image(workload(shop, "second"), old)
    await shop.run(10)
    shop.faults.clear()
    shop.lift_controls()

    shop.set_teams(**{left: {}})
    await shop.run(2)
    shop.daemon.reconciler.loader.inheritance.forget_deleted_teams()
    await shop.run(6)

    assert updated(shop) == {"staging"}


async def test_the_longest_pause_outlasts_two_renames(model):
    shop = delegating(model, Cell("patch", "alone", "healthy"))
    for name, until in [("a", shop.now + timedelta(seconds=100)), ("b", None)]:
        shop.set_control(policy=f"shop/{name}", until=until)
        shop.set_teams(**{name: WEB})
        await shop.run(2)

    shop.set_teams(c=WEB)
    await shop.run(20)

    assert updated(shop) == set()


async def test_min_age_goes_on_through_a_rename_and_a_deletion(model):
    shop = delegating(model, Cell("patch", "alone", "healthy"), minAge="1h")

    for teams in ({"a": WEB}, {"b": WEB}, {}):
        shop.set_teams(**teams)
        await shop.run(3)

    held = [each for each in shop.log.records if each.hold == "age"]
    assert (len({each.policy for each in held}), len({each.reason for each in held})) == (3, 1)


async def test_a_healthy_retry_under_a_team_clears_that_workloads_failure_under_the_parent(model):
    shop = delegating(model, Cell("patch", "alone", "crash"))
    await shop.run(8)
    shop.faults.clear()
    shop.set_teams(web=OPEN)
    ledger = shop.daemon.ledger
    state = ledger.state_of(workload(shop, "web"))
    state.set_requests(retried=(shop.release.digest,))
    ledger.workloads.put(state.entry)

    await shop.run(10)

    assert (updated(shop), any(each.failed for each in ledger.releases)) == ({"web"}, False)
    assert releases_in(list(containers_of(ledger.state_of(workload(shop, "web"))))) == [tagged(shop.release)]


@pytest.mark.parametrize(
    ("rollout", "more", "hold"),
    [
        ({"approval": True}, {}, "approval"),
        ({"after": "other"}, {}, "wave"),
        ({}, {"minAge": "7d"}, "age"),
        ({"soak": "1s"}, {}, None),
    ],
)
async def test_what_a_team_adds_while_the_backup_runs_holds_the_update(model, rollout, more, hold):
    shop, before = delegating(model, Cell("patch", "alone", "healthy")), {"before": [step(BACKUP)]}
    shop.cluster.cron_jobs["web-backup"] = ModelCronJob("tools", 40)
    shop.set_teams(web={"rollout": before}, other={})
    await shop.run(2)
    assert shop.daemon.ledger.state_of(workload(shop, "web")).rollout.phase == "preparing"

    shop.set_teams(web={"rollout": before | rollout} | more, other={})
    await shop.run(25)

    assert shop.daemon.ledger.state_of(workload(shop, "web")).entry.offered["app"].hold == hold
    assert updated(shop) == (set() if hold else {"web"})


async def test_a_pass_after_a_rename_disproves_an_earlier_crash(model):
    shop, own = model(Cell("patch", "after-staging", "healthy")), {"select": {"names": ["staging"]}}
    first, later = shop.cell.policies(**ROLLOUT)
    shop.configure([first | CLOSED | {"delegate": EVERYTHING}, later])
    shop.set_teams(a=own)
    shop.faults[shop.release.digest] = "CrashLoopBackOff"
    shop.cluster.set_image(workload(shop, "staging"), str(shop.release))
    await shop.run(4)
    shop.set_teams(b=own)
    await shop.run(2)

    shop.faults.clear()
    shop.cluster.set_image(workload(shop, "staging"), str(shop.release))
    await shop.run(20)

    assert updated(shop) == {"staging", "web"}
