"""What the daemon publishes of its policies, for commands that have no config. It holds no URL, path or secret."""

from collections.abc import Iterable

from pydantic import AwareDatetime, TypeAdapter

from updater.ledger.stored import Stored

# All annotations of an object may have 256 kB together.
_MAX_BYTES = 128_000


class Period(Stored):
    start: AwareDatetime
    end: AwareDatetime
    reason: str = ""


class PolicySummary(Stored):
    name: str
    after: str = ""
    """The policy under which a release must pass first."""
    is_after_remote: bool = False
    """It waits for a policy of another install."""
    has_canary: bool = False
    group_by: str = ""
    only_notifies: bool = False
    windows: tuple[Period, ...] = ()
    """When maintenance is open, with the freezes taken out."""
    joined_gaps: int = 0
    """If there were too many windows: those up to this many minutes apart count as one."""
    upcoming: tuple[Period, ...] = ()
    """The next few windows as they are, however far off. The last may be cut short."""
    freezes: tuple[Period, ...] = ()
    known_until: AwareDatetime | None = None
    """How far `windows` reach. None if they were left out for room."""
    other_triggers: tuple[str, ...] = ()
    """The kinds of trigger whose times can't be known in advance."""
    problems: tuple[str, ...] = ()
    """For each of its custom kinds that the cluster lacks, or won't let us list."""


_SUMMARIES = TypeAdapter(list[PolicySummary])


def encode(policies: list[PolicySummary]) -> str:
    """The calendars are left out if they don't fit."""
    bare = [each.replace(windows=(), freezes=(), known_until=None) for each in policies]
    texts = (_SUMMARIES.dump_json(each, exclude_defaults=True) for each in (policies, bare))
    return next((each.decode() for each in texts if len(each) <= _MAX_BYTES), "")


def decode(text: str) -> list[PolicySummary]:
    """Empty if the text is missing or damaged, since only the display depends on it."""
    try:
        return _SUMMARIES.validate_json(text)
    except ValueError:
        return []


def problems_of(policies: Iterable[PolicySummary]) -> list[str]:
    return list(dict.fromkeys(problem for each in policies for problem in each.problems))
