import pytest

from updater.net.backoff import backoff, retry_after

NOW = 1_700_000_000


@pytest.mark.parametrize(("failures", "most"), [(1, 0.8), (2, 1.6), (5, 12.8), (7, 30), (100_000, 30)])
def test_backoff_doubles_up_to_a_cap(failures, most):
    assert 0.79 * most <= backoff(failures) <= most


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        (" 0.5 ", 0.5),
        (str(NOW + 20), 20),
        (str(NOW - 20), 0),
        ("Tue, 14 Nov 2023 22:13:50 GMT", 30),
        ("Mon, 13 Nov 2023 22:13:50 GMT", 0),
        (None, 3),
        ("soon", 3),
        ("-1", 3),
        ("nan", 3),
    ],
)
def test_retry_after_in_each_spelling(monkeypatch, header, seconds):
    monkeypatch.setattr("updater.net.backoff.time", lambda: NOW)
    assert retry_after(header, default=3) == seconds
