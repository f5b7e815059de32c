"""Puts the differences between two images into words. Each list has a limit. No I/O."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from updater.image_diff.attested import Attested
from updater.image_diff.facts import Command, ImageFacts
from updater.image_diff.links import compare_url, is_same_revision
from updater.image_diff.predicates import SEVERITIES, Finding, Package, Packages, Scan, by_severity
from updater.ledger.image_diff import ImageDiff
from updater.model.image import short_digest
from updater.model.text import and_more, excerpt
from updater.model.time import format_instant

_MAX_PACKAGES = 15
_MAX_FINDINGS = 8
_MAX_NAMED = 8
_MAX_NAME = 50
_MAX_VERSION = 30
_SHORT_REVISION = 12
_FULL_COMMIT = 40
_MB = 1_000_000


class Part(NamedTuple):
    lines: Sequence[str] = ()
    brief: Sequence[str] = ()
    """Only our own words."""


def _joined(parts: Sequence[Part]) -> Part:
    return Part(
        [each for part in parts for each in part.lines], [each for part in parts for each in part.brief]
    )


def diff_of(old: ImageFacts | None, new: ImageFacts, *others: Part, is_incomplete: bool = False) -> ImageDiff:
    lines, brief = _joined([_compare_images(old, new) if old else _describe(new), *others])
    is_comparable = old and old.source and new.source and old.source.is_same(new.source)
    return ImageDiff(
        source_url=new.source.url if new.source else "",
        changes_url=compare_url(new.source, old.revision, new.revision)
        if old and new.source and is_comparable
        else "",
        brief="; ".join(brief),
        lines=tuple(lines),
        is_incomplete=is_incomplete,
    )


def _describe(image: ImageFacts) -> Part:
    facts = {
        "source": _unlinked_source(image),
        "revision": _revision(image),
        "built": _built(image),
        "size": _size(image.size) if image.size else "",
        "base image": _base(image),
    }
    return Part([f"{name}: {each}" for name, each in facts.items() if each])


def _compare_images(old: ImageFacts, new: ImageFacts) -> Part:
    is_moved = old.source and new.source and not old.source.is_same(new.source)
    source = _move(*(each.source.name for each in (old, new) if each.source)) if is_moved else ""
    # An image that states no digest for its base may still have the same one.
    has_digests = old.base_digest and new.base_digest
    is_rebased = old.base_name != new.base_name or (has_digests and old.base_digest != new.base_digest)
    changed = {
        "source": source,
        "base image": _move(_base(old), _base(new), "not stated") if is_rebased else "",
        "user": _move(old.user, new.user),
        "entrypoint": _command(old.entrypoint, new.entrypoint),
        "command": _command(old.command, new.command),
        "ports": _members(old.ports, new.ports),
        "platforms": _members(set(map(str, old.platforms)), set(map(str, new.platforms))),
    }
    changed = {name: each for name, each in changed.items() if each}
    growth = f"{'+' if new.size > old.size else '-'}{_size(abs(new.size - old.size))}" * (
        new.size != old.size
    )
    revision = _move(_revision(old), _revision(new), "not stated")
    facts = {
        "source": _unlinked_source(new),
        "revision": _unchanged(_revision(new)) if is_same_revision(old.revision, new.revision) else revision,
        "built": _move(_built(old), _built(new), "not stated") or _unchanged(_built(new)),
        "size": f"{_size(old.size)} → {_size(new.size)} ({growth})"
        if growth
        else _unchanged(_size(new.size)) * bool(new.size),
        "base image": _unchanged(_base(new)) if has_digests else _base(new),
    }
    brief = [
        f"changes the {', '.join(changed)}" * bool(changed),
        f"built {_built(new)}" * bool(new.created),
        f"size {growth}" * bool(growth),
    ]
    return Part(
        [f"{name}: {each}" for name, each in (facts | changed).items() if each], list(filter(None, brief))
    )


def compare_attested(old: Attested, new: Attested) -> Part:
    """Two SBOMs of one format were likely made by one tool, and so name their packages alike."""
    parts = []
    if old.sboms and new.sboms:
        common = sorted(old.sboms.keys() & new.sboms.keys())
        parts.append(_compare_packages(*(each.sboms[(common or list(each.sboms))[0]] for each in (old, new))))
    elif old.sboms or new.sboms:
        parts.append(
            Part([f"packages: only the {'new' if new.sboms else 'running'} image has a verified SBOM"])
        )
    if old.scan and new.scan:
        parts.append(_compare_scans(old.scan, new.scan))
    elif old.scan or new.scan:
        parts.append(
            Part([f"vulnerabilities: only the {'new' if new.scan else 'running'} image has a verified scan"])
        )
    return _joined(parts)


def _compare_packages(old: Packages, new: Packages) -> Part:
    def line(package: Package) -> str:
        before, after = old.get(package, set()), new.get(package, set())
        # Of several versions side by side, only those that differ.
        versions = (
            excerpt(", ".join(sorted(each)), _MAX_VERSION)
            for each in (before - after or before, after - before or after)
        )
        verb = "" if before and after else "added " if after else "removed "
        return f"{verb}{excerpt(package.name, _MAX_NAME)} {' → '.join(filter(None, versions))}"

    kinds = {
        "changed": sorted(each for each in old.keys() & new.keys() if old[each] != new[each]),
        "added": sorted(new.keys() - old.keys()),
        "removed": sorted(old.keys() - new.keys()),
    }
    counts = ", ".join(f"{len(each):,} {name}" for name, each in kinds.items() if each)
    # Each kind gets its share of a list that is cut.
    shown = set(islice(filter(None, chain(*zip_longest(*kinds.values()))), _MAX_PACKAGES))
    lines = [line(each) for each in chain(*kinds.values()) if each in shown]
    total = f"packages: {counts or 'as before'}"
    return Part([total, *_indented(lines, sum(map(len, kinds.values())))], [total])


def _compare_scans(old: Scan, new: Scan) -> Part:
    added = {name: each for name, each in new.findings.items() if name not in old.findings}
    fixed = {name: each for name, each in old.findings.items() if name not in new.findings}
    total = f"vulnerabilities: {_counted(added.values(), 'added')}, {_counted(fixed.values(), 'fixed')}"
    # A later scan knows more vulnerabilities, also of what hasn't changed.
    dates = (
        f"; scanned {old.finished:%Y-%m-%d} and {new.finished:%Y-%m-%d}"
        if old.finished and new.finished
        else ""
    )
    lines = [f"{total}, {len(new.findings) - len(added):,} in both{dates}"]
    for word, findings in {"added": added, "fixed": fixed}.items():
        worst = sorted(findings.items(), key=lambda each: (by_severity(each[1]), each[0]))[:_MAX_FINDINGS]
        lines += _indented([f"{_finding(*each)} is {word}" for each in worst], len(findings))
    return Part(lines, [total])


def _finding(name: str, finding: Finding) -> str:
    details = ", ".join(filter(None, [finding.severity, excerpt(finding.package, _MAX_VERSION)]))
    return excerpt(name, _MAX_NAME) + f" ({details})" * bool(details)


def _counted(findings: Collection[Finding], word: str) -> str:
    counts = Counter(each.severity for each in findings)
    worst = ", ".join(f"{counts[each]:,} {each}" for each in SEVERITIES[:2] if counts[each])
    return f"{len(findings):,} {word}" + f" ({worst})" * bool(worst)


def _indented(lines: Sequence[str], total: int) -> Iterator[str]:
    yield from (f"  {each.strip()}" for each in lines)
    if total > len(lines):
        yield f"  and {total - len(lines):,} more"


def _move(old: str, new: str, nothing: str = "none") -> str:
    return f"{old or nothing} → {new or nothing}" * (old != new)


def _unchanged(text: str) -> str:
    return text and f"{text}, as before"


def _command(old: Command, new: Command) -> str:
    if old.checksum == new.checksum:
        return ""
    return _move(old.shown, new.shown) or f"{new.shown}, with a change in a part that isn't shown"


def _members(old: Collection[str], new: Collection[str]) -> str:
    def listed(names: Iterable[str]) -> str:
        names = sorted(names)
        return excerpt(", ".join(names[:_MAX_NAMED]), 150) + and_more(len(names) - _MAX_NAMED)

    moves = {"adds": {*new} - {*old}, "drops": {*old} - {*new}}
    return "; ".join(f"{word} {listed(names)}" for word, names in moves.items() if names)


def _unlinked_source(image: ImageFacts) -> str:
    return (
        f"{image.source.name}, with no https address to link"
        if image.source and not image.source.is_https
        else ""
    )


def _revision(image: ImageFacts) -> str:
    is_commit = len(image.revision) >= _FULL_COMMIT and image.revision.isalnum()
    return image.revision[:_SHORT_REVISION] if is_commit else image.revision


def _built(image: ImageFacts) -> str:
    return format_instant(image.created) if image.created else ""


def _base(image: ImageFacts) -> str:
    return "@".join(filter(None, [image.base_name, short_digest(image.base_digest)]))


def _size(size: int) -> str:
    return f"{size / _MB:,.1f} MB" if size >= _MB // 10 else f"{size / 1000:.1f} kB"
