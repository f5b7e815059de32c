"""Says what differs between the renders of two versions of a chart. No I/O."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from updater.charts.rendered import CRD, Rendered
from updater.manifests.manifest import split_image
from updater.model.chart_diff import ChartDiff, StatefulChange
from updater.model.image import is_same_image, short_digest
from updater.model.text import excerpt, first_few
from updater.model.workload import Key
from updater.sources.version import parse_version

Objects = Mapping[Key, Rendered]

_MAX_NAMED = 15
_MAX_LINES_OF_A_KIND = 20
_MAX_LINE_LENGTH = 600


def diff_of(
    old: Objects, new: Objects, dropped: Collection[str], own_images: Iterable[tuple[str, str]], unknown: str
) -> ChartDiff:
    """`own_images` are the new chart's defaults. `unknown` is why there is no old render, if there is none."""
    before, after = _images(old), _images(new)
    uses = (use for each in new.values() for use in each.images if use.image not in before)
    crds = {
        key: "changed" if key in old else "added"
        for key in new
        if key.kind == CRD and old.get(key) != new[key]
    }
    crds |= {key: "removed" for key in old if key.kind == CRD and key not in new}
    changed = {key for key in old.keys() & new.keys() if old[key].checksum != new[key].checksum}
    older = list(dict.fromkeys(_older(before & after, list(own_images))))
    lines = [
        *(
            [f"everything counts as new, and a rollback may not be possible, because {unknown}"]
            if unknown
            else []
        ),
        *_bounded("images", _image_lines(before - after, after - before)),
        *_listed("added", map(_name, new.keys() - old.keys() - crds.keys())),
        *_listed("removed", map(_name, old.keys() - new.keys() - crds.keys())),
        *_listed("changed", map(_name, changed - crds.keys())),
        *(
            line
            for how in ("changed", "added", "removed")
            for line in _listed(f"CRDs {how}", (key.name for key, each in crds.items() if each == how))
        ),
        *_bounded("RBAC objects", _rbac_lines(old, new)),
        *_listed("hooks that run", (_name(key) for key, each in new.items() if each.hooks)),
        *_listed("values that the release sets and the chart no longer has", dropped),
        *_bounded("images", older),
    ]
    return ChartDiff(
        lines=tuple(
            excerpt(each, _MAX_LINE_LENGTH)
            for each in lines or ["no object changes, apart from labels and annotations"]
        ),
        note=excerpt("; ".join(older), _MAX_LINE_LENGTH),
        new_images=tuple(dict.fromkeys(uses)),
        old_images=tuple(sorted(before)),
        workloads=tuple(sorted({key for each in (old, new) for key, one in each.items() if one.is_workload})),
        changes_crds=bool(crds),
        stateful_changes=tuple(_stateful_changes(old, new, is_old_known=not unknown)),
        hooks=tuple(sorted({when for each in new.values() for when in each.hooks})),
    )


def _images(objects: Objects) -> set[str]:
    return {use.image for each in objects.values() for use in each.images}


def _stateful_changes(old: Objects, new: Objects, *, is_old_known: bool) -> Iterator[StatefulChange]:
    """An object that the new version adds has no data yet."""
    for key, each in new.items():
        if each.is_stateful and (key in old or not is_old_known):
            before, after = ({use.image for use in one.images} for one in (old.get(key, Rendered()), each))
            old_tags = tuple(sorted(split_image(image)[1] for image in before - after))
            yield from (
                StatefulChange(key, old_tags, split_image(image)[1]) for image in sorted(after - before)
            )


def _image_lines(gone: set[str], come: set[str]) -> Iterator[str]:
    names = {split_image(each)[0] for each in come}
    for image in sorted(come):
        name = split_image(image)[0]
        earlier = [_version(each) for each in sorted(gone) if split_image(each)[0] == name]
        yield (
            f"image {name}: {', '.join(earlier)} → {_version(image)}" if earlier else f"image added: {image}"
        )
    yield from (f"image removed: {each}" for each in sorted(gone) if split_image(each)[0] not in names)


def _version(image: str) -> str:
    _, tag, digest = split_image(image)
    return "@".join(filter(None, [tag, short_digest(digest)])) or "latest"


def _rbac_lines(old: Objects, new: Objects) -> Iterator[str]:
    for key in sorted(new):
        before, after = (
            each[key].rights or frozenset() if key in each else frozenset() for each in (old, new)
        )
        if parts := [*_listed("gains", after - before, " "), *_listed("loses", before - after, " ")]:
            yield f"RBAC: {_name(key)} {'; '.join(parts)}"


def _older(unchanged: set[str], own_images: list[tuple[str, str]]) -> Iterator[str]:
    for image in sorted(unchanged):
        name, tag, _ = split_image(image)
        own = [each for repository, each in own_images if is_same_image(repository, name)]
        version, theirs = parse_version(tag), [parse_version(each) for each in own]
        if version and own and all(each and version.release_rank < each.release_rank for each in theirs):
            yield f"pinned values keep {name} at {tag}, which is older than the chart's own {own[0]}"


def _name(key: Key) -> str:
    return f"{key.kind} {key.name}"


def _listed(title: str, names: Iterable[str], separator: str = ": ") -> list[str]:
    ordered = sorted(set(names))
    return [f"{title}{separator}{first_few(ordered, _MAX_NAMED)}"] if ordered else []


def _bounded(what: str, lines: Iterable[str]) -> list[str]:
    found = list(lines)
    more = found[_MAX_LINES_OF_A_KIND:]
    return found[:_MAX_LINES_OF_A_KIND] + [f"and {len(more)} more {what}"] * bool(more)
