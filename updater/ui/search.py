"""Finds the containers that a search or a link's filters ask for."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from updater.kube.kinds import fixed_kind_named
from updater.model.image import parse_image
from updater.model.kinds import bare_kind
from updater.status.containers import ContainerView
from updater.status.states import SECTIONS, STATES

FILTERS = ("state", "section", "group", "policy")

_MAX_SEARCH_WORDS = 10


def matching(search: str, containers: Iterable[ContainerView]) -> Iterable[ContainerView]:
    """Those that have every word of the search."""
    words = search.lower().split()[:_MAX_SEARCH_WORDS]
    return (each for each in containers if not words or _matches(each, words))


def _matches(status: ContainerView, words: Sequence[str]) -> bool:
    text = _search_text(status)
    return all(each in text or _with_kind(each) in text for each in words)


@lru_cache(maxsize=_MAX_SEARCH_WORDS)
def _with_kind(word: str) -> str:
    """Makes `deployment/web` of `deploy/web`."""
    kind, slash, name = word.partition("/")
    return f"{known.name.lower()}/{name}" if slash and (known := fixed_kind_named(kind)) else word


def _search_text(status: ContainerView) -> str:
    kind, namespace, name = status.key
    images = " ".join(map(_spellings, {status.image, status.runs, status.offered}))
    workload = f"{kind}/{name} {bare_kind(kind)}/{name} {namespace}/{name}"
    names = f"{workload} {status.container} {status.policy_id} {status.group} {images}"
    return f"{names} {status.old} {status.new} {status.state.label} {status.outcome} {status.reason}".lower()


@lru_cache(maxsize=4096)
def _spellings(text: str) -> str:
    """With and without its tag, and with the host that it implies."""
    if (image := parse_image(text)) is None:
        return text
    repositories = {image.repository, image.full_repository}
    return " ".join(
        f"{each}:{image.effective_tag or ''}@{image.digest or ''} {each}@{image.digest or ''}"
        for each in repositories
    )


def group_of(status: ContainerView) -> str:
    return f"{status.key.namespace}/{status.group}"


def passes(status: ContainerView, filters: Mapping[str, str]) -> bool:
    own = {
        "state": status.state.name,
        "section": status.state.section,
        "group": group_of(status),
    }
    is_wanted = all(own[name] == filters[name] for name in own.keys() & filters.keys())
    return is_wanted and status.is_under(filters.get("policy"))


def filter_names(filters: Mapping[str, str]) -> list[str]:
    labels: dict[str, str] = {
        **{name: each.phrase for name, each in STATES.items()},
        **dict[str, str](SECTIONS.items()),
    }
    return [
        f"{name} {each}" if name in {"group", "policy"} else labels.get(each, each)
        for name, each in filters.items()
    ]
