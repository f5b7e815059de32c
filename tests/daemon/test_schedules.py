import time
from datetime import UTC, datetime, timedelta

import pytest

from updater.daemon.schedules import Openings, Schedules
from updater.sandbox.processes import until


@pytest.fixture
async def schedules():
    (started := Schedules()).start()
    yield started
    started.shutdown(wait=False)


async def test_an_interval_comes_again_and_again_until_its_block_ends(schedules):
    with schedules.every(0.02, jitter=0.1) as is_due:
        for _ in range(3):
            await until(is_due.is_set)
            is_due.clear()

    assert not schedules.get_jobs()


@pytest.mark.parametrize("step", [-3600, 3600])
async def test_a_step_of_the_wall_clock_moves_intervals_and_no_window(schedules, monkeypatch, step):
    Openings(schedules, set).add(datetime.now(UTC) + timedelta(days=1), "web")
    with schedules.every(7200):
        before = [each.next_run_time for each in schedules.get_jobs()]

        monkeypatch.setattr("updater.daemon.schedules.time", lambda: time.time() + step)
        schedules.wakeup()

        after = [each.next_run_time for each in schedules.get_jobs()]
    assert [round((new - old).total_seconds()) for old, new in zip(before, after, strict=True)] == [step, 0]


async def test_one_job_serves_all_that_wait_for_a_window_even_if_it_has_just_opened(schedules):
    opened, now = [], datetime.now(UTC)
    openings = Openings(schedules, opened.append)
    for name, seconds in (("web", -60), ("worker", -60), ("later", 3600)):
        openings.add(now + timedelta(seconds=seconds), name)

    await until(lambda: opened)
    openings.cancel()

    assert (opened, schedules.get_jobs()) == ([{"web", "worker"}], [])
