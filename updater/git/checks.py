"""What a commit's checks say of a merge, on any forge."""

from collections.abc import Collection, Iterable

from updater.git.forge import CHECKS_RUNNING, GATES, READY, Checks, Forge, Readiness
from updater.model.text import excerpt, first_few

_MAX_NAMED = 3
_EARLIER_PULL_REQUESTS = 3


def judge_checks(checks: Checks, expected: Collection[str]) -> Readiness:
    """Our own status is left out: we set it to success when we merge."""
    others = {name: state for name, state in checks.items() if name != GATES}
    if failed := [name for name, state in others.items() if state == "failure"]:
        return Readiness(_sentence(failed, "failed"), needs_person=True)
    if "pending" in others.values():
        return CHECKS_RUNNING
    missing = set(expected) - others.keys()
    return Readiness(_sentence(missing, "not started")) if missing else READY


async def usual_checks(forge: Forge, base: str, base_commit: str) -> set[str]:
    """Those that all of the last merged pull requests had, so that one for some paths only is left out.

    The branch's own commit comes second, since it also has the checks that run only after a merge.
    """
    heads = (await forge.merged_heads(base))[:_EARLIER_PULL_REQUESTS]
    found = [names for each in heads if (names := await check_names(forge, each))]
    return set.intersection(*found) if found else await check_names(forge, base_commit)


async def check_names(forge: Forge, commit: str) -> set[str]:
    return (await forge.checks(commit)).keys() - {GATES}


def _sentence(names: Iterable[str], what: str) -> str:
    ordered = sorted(names)
    listed = first_few([excerpt(each, 60) for each in ordered], _MAX_NAMED)
    return f"the checks {listed} have {what}" if ordered[1:] else f"the check {listed} has {what}"
