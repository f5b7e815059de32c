from datetime import UTC, datetime, timedelta

import pytest

from updater.ledger.changes import Change
from updater.ledger.rollouts import Rollback, Rollout, Settings
from updater.ledger.update_sets import Batch, UpdateSet
from updater.model.measurement import Measurement
from updater.model.pod import ContainerStatus, Pod, Termination
from updater.model.workload import Container, Key, Status, Workload
from updater.rollout.machine import next_step
from updater.rollout.step import Action, Effect, Observation, Step
from updater.targets.status import WriteStatus

START = datetime(2026, 1, 1, tzinfo=UTC)
OLD, NEW = "web:1.0", f"web:1.1@sha256:{'a' * 64}"
DONE = Status(wanted=2, existing=2, ready=2, updated=2)
UNREADY = {"ready": False}
RESTART_ALL = "RestartingAllContainers"


def at(seconds):
    return START + timedelta(seconds=seconds)


def stuck(updated=1, ready=1, **more):
    return Status(wanted=2, existing=2, ready=ready, updated=updated, unfinished="waiting", **more)


def rollout(phase="rolling", *, deploy_timeout=None, **fields):
    return Rollout(
        key=Key("Deployment", "shop", "web"),
        uid="",
        policy="p",
        phase=phase,
        changes={"app": Change(previous=OLD, image=NEW, verified_by="key")},
        started=START,
        generation=5,
        settings=Settings(timeout=100, soak=10, deploy_timeout=deploy_timeout),
        was_applied=True,
        **fields,
    )


def step_of(member, seen):
    """The step of a set of one."""
    [move] = next_step(UpdateSet(batches={"0": Batch(members=(member,))}), {"0": [seen]}).moves
    return move.step


def workload(status=DONE, image=NEW, **more):
    return Workload("Deployment", "shop", "web", containers=(Container("app", image),), status=status, **more)


def pod(container=None, sidecar=None, **fields):
    """A ready pod, unless `container` or `sidecar` give fields of a container that isn't."""
    running = {"ready": True, "running": True, "started": START}
    containers = (
        ContainerStatus(**{"name": "app", "image": NEW} | running | (container or {})),
        ContainerStatus(**{"name": "side", "image": "side:1"} | running | (sidecar or {})),
    )
    common = {"name": "p", "uid": "u", "created": START, "since": START, "containers": containers}
    return Pod(**common | {"ready": all(each.ready for each in containers)} | fields)


def restarted(count=1, reason="Error", started=0, finished=1, **more):
    return {"restarts": count, "last_terminated": Termination(reason, 1, at(started), at(finished))} | more


def waiting(reason, message=""):
    return {"ready": False, "running": False, "started": None, "waiting": reason, "message": message}


BACK_OFF = waiting("ImagePullBackOff", f'Back-off pulling image "{NEW}"')


def ending(*observations):
    """The first outcome of a series of (second, workload, *pods), and its second."""
    state = rollout()
    for second, seen, *pods in observations:
        step = step_of(
            state,
            Observation(
                workload=seen, now=at(second), pods=pods or [pod(UNREADY if seen.status.unfinished else {})]
            ),
        )
        if step.event:
            return step.event.outcome, second
        state = step.rollout
    return None


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ({0: DONE, 9: DONE, 10: DONE}, ("RolledOut", 10)),
        ({0: stuck(), 99: stuck(), 100: stuck()}, ("RolloutFailed", 100)),
        (
            {0: stuck(), 90: stuck(updated=2), 189: stuck(updated=2), 190: stuck(updated=2)},
            ("RolloutFailed", 190),
        ),
        ({0: stuck(), 50: stuck(ready=0), 90: stuck(), 100: stuck()}, ("RolloutFailed", 100)),
        ({0: stuck(observed=False), 9999: stuck(observed=False), 10000: stuck()}, None),
        ({0: Status(observed=False, wanted=2, ready=2, updated=2), 99: DONE}, None),
        ({0: DONE, 5: stuck(), 6: DONE, 15: DONE, 16: DONE}, ("RolledOut", 16)),
        ({0: stuck(gave_up=at(-1)), 5: stuck(gave_up=at(4))}, ("RolloutFailed", 5)),
        ({0: DONE, 5: stuck(updated=0, ready=2), 90: stuck(ready=2), 180: stuck(updated=2), 190: DONE}, None),
        ({0: Status()}, ("RolledOut", 0)),
    ],
)
def test_time_and_progress(statuses, expected):
    assert ending(*((second, workload(status)) for second, status in statuses.items())) == expected


def test_a_paused_rollout_has_no_deadline():
    assert (
        ending((0, workload(stuck())), (500, workload(stuck(), paused=True)), (501, workload(stuck())))
        is None
    )


@pytest.mark.parametrize(
    ("pods", "expected"),
    [
        ({0: pod(), 2: pod(restarted(), since=at(2))}, ("RolloutFailed", 2)),
        ({0: pod(UNREADY), 2: pod(restarted(2, ready=False)), 4: pod(restarted(2), since=at(4))}, None),
        ({0: pod(restarted(3, ready=False))}, ("RolloutFailed", 0)),
        ({9: pod(restarted(finished=8), since=at(1))}, ("RolloutFailed", 9)),
        ({30: pod(restarted(finished=20, ready=False), since=at(21))}, ("RolloutFailed", 30)),
        ({90: pod(restarted(finished=5), since=at(80), ready=False)}, None),
        ({90: pod(restarted(finished=5, ready=False), since=at(80))}, None),
        ({0: pod(), 2: pod(restarted(reason="Unknown")), 4: pod(restarted(reason="Unknown"))}, None),
        ({0: pod(), 2: pod(sidecar=restarted(9))}, None),
        (
            {
                0: pod(),
                2: pod(restarted(3, RESTART_ALL) | waiting(RESTART_ALL)),
                4: pod(restarted(3, RESTART_ALL)),
            },
            None,
        ),
        ({0: pod(), 4: pod(restarted(finished=3, resized=at(2)), since=at(4))}, None),
        (
            {0: pod(), 6: pod(restarted(2, started=4, finished=5, resized=at(2)), since=at(6))},
            ("RolloutFailed", 6),
        ),
        (
            {0: pod(waiting("ErrImagePull", "503 Service Unavailable")), 100: pod(BACK_OFF)},
            ("RolloutStalled", 100),
        ),
        ({0: pod(waiting("ErrImagePull", "manifest unknown")), 100: pod(BACK_OFF)}, ("RolloutFailed", 100)),
        ({0: pod(), 2: pod(restarted(), disruption="PreemptionByScheduler")}, None),
        ({0: pod(), 2: pod(restarted(), terminating=True)}, None),
        ({0: pod(waiting("ErrImagePull", "no match for platform in manifest"))}, ("RolloutFailed", 0)),
        ({0: pod(waiting("CreateContainerConfigError", "image will run as root"))}, ("RolloutFailed", 0)),
        (
            {0: pod(waiting("") | {"terminated": Termination("Error", 255, message="exec format error")})},
            ("RolloutFailed", 0),
        ),
        ({0: pod(restarted(9, image=OLD))}, None),
    ],
)
def test_what_fails_a_rollout_at_once(pods, expected):
    assert ending(*((second, workload(stuck()), each) for second, each in pods.items())) == expected


@pytest.mark.parametrize(
    ("stuck_pod", "outcome"),
    [
        (pod(UNREADY), "RolloutFailed"),
        (pod(UNREADY, UNREADY), "RolloutFailed"),
        (pod(restarted(ready=False)), "RolloutFailed"),
        (pod(waiting("ImagePullBackOff", "manifest unknown")), "RolloutFailed"),
        (pod(waiting("ImagePullBackOff", "429 Too Many Requests")), "RolloutStalled"),
        (pod(waiting("CreateContainerConfigError", 'secret "db" not found')), "RolloutStalled"),
        (pod(waiting("ContainerCreating"), waiting("ContainerCreating")), "RolloutStalled"),
        (pod(waiting(""), unscheduled="Unschedulable"), "RolloutStalled"),
        (pod(ready=False), "RolloutStalled"),
        (pod(sidecar=UNREADY), "RolloutStalled"),
        (pod(UNREADY, waiting("CrashLoopBackOff") | restarted(5)), "RolloutStalled"),
        (pod({"runs_to_completion": True}, waiting("CrashLoopBackOff") | restarted(5)), "RolloutFailed"),
        (pod({"image": OLD} | UNREADY), "RolloutStalled"),
    ],
)
def test_who_is_blamed_at_the_timeout(stuck_pod, outcome):
    assert ending(*((second, workload(stuck()), stuck_pod) for second in (0, 99, 100))) == (outcome, 100)


@pytest.mark.parametrize(
    "container",
    [
        waiting("ImagePullBackOff", "failed to pull image: 403 Forbidden"),
        waiting("CreateContainerConfigError", "container has runAsNonRoot and image will run as root"),
    ],
)
def test_a_volume_does_not_keep_an_image_that_never_started(container):
    step = Step(rollout().replace(settings=Settings(timeout=100, no_rollback="volume")))
    for second in (0, 100):
        seen = Observation(workload=workload(stuck()), now=at(second), pods=[pod(container)])
        step = step_of(step.rollout, seen) if step.rollout.phase == "rolling" else step

    assert step.rollout.phase == "reverting"


@pytest.mark.parametrize(("could_not_start", "outcome"), [(True, "RolloutStalled"), (False, "RolloutFailed")])
def test_only_an_earlier_failure_to_start_excuses_a_release_that_cannot_start(could_not_start, outcome):
    change = rollout().changes["app"].replace(earlier_fault="it failed", could_not_start=could_not_start)
    seen = Observation(workload=workload(stuck()), now=START, pods=[pod(waiting("StartError"))])

    assert step_of(rollout().replace(changes={"app": change}), seen).event.outcome == outcome


@pytest.mark.parametrize(
    ("result", "outcome"),
    [("breach", "RolloutFailed"), ("pass", "RolloutStalled"), ("no data", "RolloutStalled")],
)
def test_the_ready_pods_of_a_stalled_rollout_are_checked_before_the_release_stays(result, outcome):
    pods = [pod(), pod(waiting(""), uid="other", unscheduled="Unschedulable")]
    step = Step(rollout())
    for second, measured in {0: None, 100: None, 102: Measurement(result, "why", 1)}.items():
        assert step.event is None
        seen = Observation(
            workload=workload(stuck()), now=at(second), pods=pods, measurements={"e": measured}
        )
        step = step_of(step.rollout, seen)

    assert step.event.outcome == outcome


def test_a_container_that_waited_long_for_a_node_gets_time_to_start():
    late = pod(UNREADY | {"started": at(90)})

    assert ending(*((second, workload(stuck()), late) for second in (0, 100, 179, 180))) == (
        "RolloutFailed",
        180,
    )


def test_unreadiness_between_two_observations_starts_the_soak_again():
    flapped = pod(since=at(7))
    later = ((second, workload(), flapped) for second in (10, 19, 20))

    assert ending((0, workload(), pod()), *later) == ("RolledOut", 20)


@pytest.mark.parametrize("jump", [3600, -3600])
@pytest.mark.parametrize(("status", "seconds"), [(stuck(), 100), (DONE, 10)])
def test_a_step_of_the_wall_clock_changes_no_timeout_and_no_soak(jump, status, seconds):
    def step(state, second, offset):
        seen = Observation(
            workload=workload(status), now=at(second + offset), clock=("us", offset), pods=[pod()]
        )
        return step_of(state, seen)

    before_the_end = step(step(rollout(), 0, 0).rollout, seconds - 1, jump)

    assert before_the_end.event is None
    assert step(before_the_end.rollout, seconds, jump).event


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ({0: "pass", 10: "pass"}, ("RolledOut", 10)),
        ({0: "pass", 10: None, 11: "no data"}, ("RolledOut", 11)),
        ({0: "pass", 5: "outage", 10: "outage", 15: "pass"}, ("RolledOut", 15)),
        ({0: "breach", 5: "pass", 10: "breach", 15: "pass"}, ("RolledOut", 15)),
        ({0: "pass", 5: "breach", 10: "no data", 15: "breach"}, ("RolloutFailed", 15)),
        ({0: "no data", 10: "no data", 99: None, 100: None}, ("RolloutStalled", 100)),
    ],
)
def test_a_check_must_pass_before_the_soak_ends(results, expected):
    state = rollout()
    for second, result in results.items():
        measured = {
            "errors": result
            and Measurement(result.replace("outage", "no data"), "why", 2, result == "outage")
        }
        step = step_of(state, Observation(workload=workload(), now=at(second), measurements=measured))
        assert bool(step.event) == (second == expected[1])
        state = step.rollout

    assert step.event.outcome == expected[0]


@pytest.mark.parametrize(
    ("image", "generation", "phase", "effects", "reverted"),
    [
        (NEW, 6, "rolling", (Effect.STARTED,), []),
        (f"mirror.example/{NEW}", 6, "rolling", (Effect.STARTED,), []),
        (OLD, 5, "leaving", (), []),
        (OLD, 6, "leaving", (), []),
        (OLD, 7, "leaving", (), ["app"]),
    ],
)
def test_after_a_crash_a_patch_that_never_happened_is_told_from_one_that_was_reverted(
    image, generation, phase, effects, reverted
):
    status = WriteStatus("absent" if image == OLD else "written")
    seen = Observation(workload=workload(image=image, generation=generation), now=START, status=status)

    step = step_of(rollout("starting"), seen)

    assert (step.rollout.phase, step.effects, [*step.reverted]) == (phase, effects, reverted)


def wait_while_pending(state, image, sent):
    """The state after twenty minutes in which the target's write doesn't reach the workload."""
    for minute in range(21):
        # Other changes to the workload go on meanwhile, so its generation says nothing.
        unchanged = workload(image=image, generation=5 + minute)
        seen = Observation(
            workload=unchanged,
            now=at(60 * minute),
            sent=[sent, Action.REQUEST_SYNC] * (minute == 0),
            status=WriteStatus("written"),
        )
        step = step_of(state, seen)
        assert (step.action, step.event, [*step.reverted]) == (None, None, [])
        state = step.rollout
    return state


def test_a_write_that_takes_minutes_to_arrive_is_not_mistaken_for_a_revert():
    pending = wait_while_pending(rollout("starting", deploy_timeout=1800), OLD, Action.APPLY)

    arrived = step_of(pending, Observation(workload=workload(stuck()), now=at(1300)))
    judged = step_of(arrived.rollout, Observation(workload=workload(stuck()), now=at(1301)))

    assert (pending.phase, arrived.event.outcome) == ("pending", "Updated")
    assert (judged.event, judged.rollout.clocks.deadline) == (None, at(1401))


def test_a_rollback_that_takes_minutes_to_arrive_is_sent_once_and_reported_when_it_has():
    reverting = rollout(
        "reverting", deploy_timeout=1800, rollback=Rollback(cause="RolloutFailed", why="it failed")
    )
    first = step_of(reverting, Observation(workload=workload(), now=START))
    pending = wait_while_pending(first.rollout, NEW, Action.REVERT)

    arrived = step_of(
        pending, Observation(workload=workload(image=OLD), now=at(1300), status=WriteStatus("written"))
    )

    assert (first.action, pending.phase, arrived.event.outcome) == (
        Action.REVERT,
        "revert-pending",
        "RolledBack",
    )


@pytest.mark.parametrize(
    ("phase", "image", "outcome"), [("pending", OLD, "Skipped"), ("revert-pending", NEW, "RolloutFailed")]
)
def test_a_write_that_the_target_drops_ends_the_rollout_with_a_record(phase, image, outcome):
    seen = Observation(workload=workload(image=image), now=START, status=WriteStatus("absent"))

    step = step_of(rollout(phase, deploy_timeout=1800), seen)

    assert (step.rollout.phase, step.event.outcome) == ("leaving", outcome)
    assert "withdrew" in step.event.detail + step.event.kept
