"""How teams' verdicts count for the policy that they refine."""

from datetime import UTC, datetime

import pytest

from updater.ledger.ledger import Ledger
from updater.ledger.waves import LocalWave
from updater.model.image import ImageRef

NOW, IMAGE = datetime(2027, 1, 1, tzinfo=UTC), ImageRef("r.example/web", "1.1.0", f"sha256:{1:064}")
VERDICTS = {"passed": {"passed": NOW}, "failed": {"failed": "Deployment a/web"}, "seen": {}}


@pytest.mark.parametrize(
    ("verdicts", "name", "state"),
    [
        ({"a/web@staging": "passed"}, "staging", "passed"),
        ({"a/web@staging": "passed", "staging": "seen"}, "staging", "passed"),
        ({"a/web@staging": "passed", "staging": "failed"}, "staging", "failed"),
        ({"a/web@staging": "failed", "staging": "passed"}, "staging", "passed"),
        ({"a/web@staging": "failed", "b/web@staging": "passed"}, "staging", "passed"),
        ({"a/web@staging": "failed", "a/api@staging": "passed"}, "staging", "failed"),
        ({"a/web@prod": "passed"}, "staging", None),
        ({"a/web@staging": "passed", "a/api@staging": "failed"}, "a/web", "passed"),
        ({"b/web@staging": "passed", "staging": "passed"}, "a/web", None),
    ],
)
def test_a_wave(verdicts, name, state):
    ledger = Ledger(None, "updater", "updater")
    for policy, verdict in verdicts.items():
        ledger.releases.note(policy, IMAGE, NOW, **VERDICTS[verdict])
    wave = LocalWave(ledger, name)

    assert getattr(wave.get(IMAGE.digest), "state", None) == state
    assert (
        [each.state for each in wave.of(IMAGE.repository)]
        == [each.state for each in wave.all()]
        == [state] * bool(state)
    )
