import pytest

from tests.rollout.test_machine import rollout
from updater.ledger.progress import Progress
from updater.ledger.rollouts import Settings
from updater.model.workload import Key
from updater.rollout.rollback import why_kept

CRON_JOB = {"key": Key("CronJob", "shop", "report")}
RAN, FAILED, STALLED = {"has_run": True}, {"verdict": "failed"}, {"verdict": "stalled"}
POLICY, VOLUME, INIT = ({"settings": Settings(no_rollback=each)} for each in ("policy", "volume", "init"))
SERVED = {"clocks": Progress(ready_pods={"pod": 0})}


@pytest.mark.parametrize(
    ("cause", "members", "kept"),
    [
        ("RolloutFailed", [RAN | FAILED], None),
        ("RolloutFailed", [POLICY | FAILED], "policy"),
        ("RolloutFailed", [VOLUME | RAN | FAILED], "volume"),
        ("RolloutFailed", [INIT | RAN | FAILED], "init"),
        ("RolloutFailed", [VOLUME | FAILED], None),
        ("RolloutFailed", [INIT | FAILED], None),
        ("RolloutFailed", [RAN | FAILED, VOLUME], "volume"),
        ("RolloutFailed", [FAILED, VOLUME], None),
        ("RolloutFailed", [CRON_JOB | RAN | FAILED], None),
        ("RolloutFailed", [CRON_JOB | RAN, RAN | FAILED], None),
        ("RolloutFailed", [POLICY | RAN | FAILED | {"was_applied": False}], None),
        ("RolloutStalled", [STALLED], None),
        ("RolloutStalled", [VOLUME | STALLED], None),
        ("RolloutStalled", [SERVED | RAN | STALLED], "served"),
        ("RolloutStalled", [STALLED, {}], "shared"),
        ("SetFailed", [RAN | {"verdict": "passed"}], None),
        ("SetFailed", [CRON_JOB | RAN], None),
        ("SetFailed", [VOLUME | RAN], "volume"),
        ("FailedElsewhere", [{}], None),
        ("FailedElsewhere", [RAN], "running"),
        ("FailedElsewhere", [CRON_JOB | RAN], None),
        ("FailedElsewhere", [CRON_JOB | RAN | {"verdict": "passed"}], "running"),
        ("Blocked", [RAN], None),
        ("Blocked", [VOLUME], None),
        ("Blocked", [VOLUME | RAN], "volume"),
        ("Blocked", [POLICY], "policy"),
        ("Requested", [POLICY | RAN, VOLUME | RAN], None),
        ("Withdrawn", [POLICY | RAN], None),
    ],
)
def test_why_a_release_stays(cause, members, kept):
    found = why_kept([rollout().replace(**each) for each in members], cause)

    assert (found and found.why) == kept
