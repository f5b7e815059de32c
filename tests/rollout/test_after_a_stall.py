"""A release that stalled and stayed is still judged, but not by its distant past or for another's change."""

import pytest

from tests.rollout.test_machine import NEW, at, pod, restarted, rollout, step_of, stuck, waiting, workload
from updater.model.workload import Container, Workload
from updater.rollout.step import Observation, other_images

HOUR, MONTH = 3600, 30 * 86400
STALLED = rollout("done", verdict="stalled", has_run=True, finished=at(600))


def crash_loop(now):
    return pod(restarted(3, started=now - 9, finished=now - 5) | waiting("CrashLoopBackOff"))


def with_sidecar(image):
    containers = Container("app", NEW), Container("side", image)
    return Workload("Deployment", "shop", "web", containers=containers, status=stuck())


@pytest.mark.parametrize(
    ("seen", "running", "now", "phase", "outcome"),
    [
        (workload(stuck()), crash_loop(HOUR), HOUR, "reverting", "RolloutFailed"),
        (workload(stuck()), crash_loop(MONTH), MONTH, "reverting", "RolloutFailed"),
        (workload(stuck()), pod(restarted(3, finished=HOUR), since=at(HOUR + 9)), MONTH, "done", None),
        (workload(), pod(restarted(3, finished=HOUR), since=at(HOUR + 9)), MONTH, "done", "RolledOut"),
        (workload(), pod(), HOUR, "rolling", None),
        (workload(stuck(), paused=True), crash_loop(HOUR), HOUR, "done", None),
    ],
)
def test_what_comes_of_it(seen, running, now, phase, outcome):
    step = step_of(STALLED, Observation(workload=seen, now=at(now), pods=[running]))

    assert (step.rollout.phase, step.event and step.event.outcome) == (phase, outcome)


@pytest.mark.parametrize(("sidecar", "phase"), [("side:1", "reverting"), ("side:2", "done")])
def test_it_is_not_blamed_once_another_image_has_changed(sidecar, phase):
    stalled = STALLED.replace(other_images=other_images(with_sidecar("side:1"), ["app"]))

    step = step_of(
        stalled, Observation(workload=with_sidecar(sidecar), now=at(HOUR), pods=[crash_loop(HOUR)])
    )

    assert step.rollout.phase == phase
