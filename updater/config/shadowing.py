"""Finds policies whose containers an earlier policy takes. It compares selectors alone, with no cluster."""

from collections.abc import Iterator, Sequence
from functools import cache

from updater.config.policy import PolicyBlock
from updater.model.labels import LabelSelector, Requirement
from updater.policy.selection import Globs, Selection

# Stands for whatever a `*` matches: no literal matches it, and neither does a run of `?`.
_ANY_TEXT = "\0" * 300
_LISTS_VALUES = {"=", "==", "in"}


def shadowing_warnings(policies: Sequence[PolicyBlock], watched: list[str]) -> Iterator[str]:
    selections = [(each, each.select.build(watched)) for each in policies]
    for index, (later, wanted) in enumerate(selections):
        for earlier, taken in selections[:index]:
            skips_signatures = earlier.mode == "update" and _is_unsigned(earlier) and not _is_unsigned(later)
            risk = f"; {earlier.name} is `unsigned`, so those are updated with no signature check"
            if covers(taken, wanted):
                yield (
                    f"policy {later.name} never applies: the earlier policy {earlier.name} shadows it, by selecting "
                    f"all of its containers{risk * skips_signatures}. Put {later.name} first, or narrow {earlier.name}"
                )
                break
            # A narrow exception ahead of a broad rule is what the order is for.
            if skips_signatures and may_overlap(taken, wanted) and not covers(wanted, taken):
                yield (
                    f"the earlier policy {earlier.name} shadows policy {later.name} for containers that both "
                    f"select{risk}. Put {later.name} first, or narrow {earlier.name}"
                )


def covers(broad: Selection, narrow: Selection) -> bool:
    """True only if `broad` is sure to select every container that `narrow` does."""
    named = [*narrow.watched, "kube-system"]
    return (
        narrow.kinds <= broad.kinds
        and all(map(broad.selects_namespace, filter(narrow.selects_namespace, named)))
        and (bool(narrow.watched) or _globs_cover(broad.namespaces, narrow.namespaces))
        and all(map(_globs_cover, _globs(broad), _globs(narrow)))
        and all(
            any(_implies(given, each) for given in _requirements(narrow.labels))
            for each in _requirements(broad.labels)
        )
    )


def may_overlap(one: Selection, other: Selection) -> bool:
    """False only if no container can be selected by both."""
    if named := _named_namespaces(one) or _named_namespaces(other):
        shares_a_namespace = any(map(other.selects_namespace, filter(one.selects_namespace, named)))
    else:
        shares_a_namespace = _globs_overlap(one.namespaces, other.namespaces)
    return (
        bool(one.kinds & other.kinds)
        and shares_a_namespace
        and all(map(_globs_overlap, _globs(one), _globs(other)))
        and not any(
            _rules_out(first, second) or _rules_out(second, first)
            for first in _requirements(one.labels)
            for second in _requirements(other.labels)
        )
    )


def _named_namespaces(selection: Selection) -> list[str]:
    """All that it may select. Empty if a wildcard leaves that open."""
    included = _included(selection.namespaces)
    return list(selection.watched) or ([] if {"*", "?"} & set("".join(included)) else included)


def _is_unsigned(policy: PolicyBlock) -> bool:
    return any(each.unsigned for each in policy.verify_images or policy.verify)


def _globs(selection: Selection) -> list[Globs]:
    return [selection.names, selection.containers, selection.images, selection.tags, selection.charts]


def _included(globs: Globs) -> list[str]:
    return [each for each in globs.globs if not each.startswith("!")] or ["*"]


def _excluded(globs: Globs) -> list[str]:
    return [each[1:] for each in globs.globs if each.startswith("!")]


def _is_within(glob: str, others: list[str]) -> bool:
    return bool(others) and Globs(others).match(glob.replace("*", _ANY_TEXT).replace("?", "\0"))


def _globs_cover(broad: Globs, narrow: Globs) -> bool:
    return all(_is_within(each, _included(broad)) for each in _included(narrow)) and all(
        _is_within(gap, _excluded(narrow)) or not any(_intersect(gap, each) for each in _included(narrow))
        for gap in _excluded(broad)
    )


def _globs_overlap(one: Globs, other: Globs) -> bool:
    gaps = [*_excluded(one), *_excluded(other)]
    return any(
        _intersect(first, second) and not _is_within(first, gaps) and not _is_within(second, gaps)
        for first in _included(one)
        for second in _included(other)
    )


def _intersect(one: str, other: str) -> bool:
    """Whether some text matches both globs."""

    @cache
    def rest_can_match(i: int, j: int) -> bool:
        if i == len(one) or j == len(other):
            return not (one[i:] + other[j:]).strip("*")
        if "*" in {one[i], other[j]}:
            return rest_can_match(i + 1, j) or rest_can_match(i, j + 1)
        return (one[i] == other[j] or "?" in {one[i], other[j]}) and rest_can_match(i + 1, j + 1)

    return rest_can_match(0, 0)


def _requirements(selector: LabelSelector | None) -> Sequence[Requirement]:
    return selector.requirements if selector else ()


def _examples(requirement: Requirement) -> list[dict[str, str]]:
    """Every state of its label that it accepts. Empty if there is no end to them."""
    if requirement.operator in _LISTS_VALUES:
        return [{requirement.key: each} for each in requirement.values]
    return [{}] if requirement.operator == "!" else []


def _implies(given: Requirement, other: Requirement) -> bool:
    examples = _examples(given) if given.key == other.key else []
    return given == other or (bool(examples) and all(map(other.matches, examples)))


def _rules_out(given: Requirement, other: Requirement) -> bool:
    examples = _examples(given) if given.key == other.key else []
    return bool(examples) and not any(map(other.matches, examples))
