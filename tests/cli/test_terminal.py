import pytest

from updater.cli.terminal import colour_of


@pytest.mark.parametrize("outcome", ["CheckFailed", "JobFailed", "RolloutFailed"])
def test_a_failure_is_red(outcome: str) -> None:
    assert colour_of(outcome) == "red"
