"""One result of a check: of a query, a request or a Job."""

from typing import Literal, NamedTuple

Result = Literal["pass", "breach", "no data"]
NoData = Literal["wait", "pass", "fail"]
NO_DATA_COUNTS_AS: dict[NoData, Result] = {"wait": "no data", "pass": "pass", "fail": "breach"}


class Measurement(NamedTuple):
    result: Result
    detail: str
    """What was found, or why nothing was."""
    max_breaches: int
    """How many breaches in a row fail the rollout."""
    is_outage: bool = False
    """The server gave no usable answer, as opposed to an answer without a value."""
    has_timed_out: bool = False
    """It has waited for as long as the config allows, so its lack of data is a stall at once."""
