from datetime import UTC, datetime, timedelta

from updater.ledger.entries import Requests
from updater.model.request import Request

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def test_a_request_stays_used_however_many_follow_it():
    stored = Requests()
    requests = [Request.new("retry", "u", NOW + timedelta(seconds=second)) for second in range(500)]

    for request in requests:
        assert not stored.has_used("retry", request)
        stored = stored.with_used("retry", request, NOW)

    assert all(stored.has_used("retry", each) for each in requests)
    assert not stored.has_used("now", Request.new("now", "u", NOW))
    assert len(stored.encode()) < 3000
