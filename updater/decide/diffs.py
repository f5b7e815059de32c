"""Adds to a finding how its release differs from what runs. That informs people, and changes no decision."""

from updater.decide.finder import Finding, ReleaseFinder
from updater.image_diff.reader import compare
from updater.ledger.image_diff import ImageDiff
from updater.ledger.state import WorkloadState
from updater.model.outcomes import Held, Updated


async def with_diff(finding: Finding, finder: ReleaseFinder, state: WorkloadState, container: str) -> Finding:
    """Nothing is read for a container that is current, or of a release that isn't trusted."""
    if state.workload.release:
        return finding._replace(diff=ImageDiff(lines=finding.chart.lines) if finding.chart else None)
    outcome = finding.outcome
    if not isinstance(outcome, Updated | Held) or outcome.image is None:
        return finding
    diff = await compare(finder.running, outcome.image, finder.repositories, finder.source.validators)
    # An outage must not take the summary out of a pull request or off the page.
    offered = state.entry.offered.get(container)
    if diff and diff.is_incomplete and offered and offered.diff and not offered.diff.is_incomplete:
        is_same_move = (offered.current_version, offered.image) == (
            outcome.current_version,
            str(outcome.image),
        )
        diff = offered.diff if is_same_move else diff
    return finding._replace(diff=diff)
