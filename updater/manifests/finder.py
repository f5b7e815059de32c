"""Finds the places in Git that may set a container's image, from a policy's paths or from the workload's owner."""

import re
from collections.abc import Sequence

from updater.manifests.checkouts import Checkouts
from updater.manifests.files import Files, join
from updater.manifests.owner import Reader, owner_of, read_owner, release_of
from updater.manifests.paths import SearchPath, search_paths
from updater.manifests.place import Checkout, NoPlaceError, Place
from updater.manifests.query import Query
from updater.manifests.tracing import Tracer
from updater.manifests.worker import in_worker
from updater.model.text import suggestion
from updater.model.workload import Workload

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_PLACEHOLDERS = ("namespace", "name", "container")


def check_path(path: str) -> None:
    """Raises ValueError unless it is `FILE`, `FOLDER` or `FILE#dotted.key`, inside the repository."""
    file, has_key, key = path.partition("#")
    if not file or file.startswith("/") or ".." in file.split("/") or "\\" in file or not path.isprintable():
        raise ValueError(f"{path!r} is not a path from the repository's root, such as apps/{{name}}")
    for name in _PLACEHOLDER.findall(path):
        if name not in _PLACEHOLDERS:
            hint = suggestion(name, _PLACEHOLDERS)
            raise ValueError(f"{{{name}}} is not {{namespace}}, {{name}} or {{container}}{hint}")
    if re.search(r"[{}*]", _PLACEHOLDER.sub("", path)):
        raise ValueError(
            f"{path!r} has a wildcard or a single brace; name the folder, which is searched as a whole"
        )
    if has_key and not all(key.split(".")):
        raise ValueError(f"{path!r} must end in a dotted key, such as #api.image")


def expand(path: str, workload: Workload, container: str) -> SearchPath:
    values = {"namespace": workload.namespace, "name": workload.name, "container": container}
    file, _, key = _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), path).partition("#")
    return SearchPath(join("", file), key, is_specific="{name}" in path)


async def find_in_paths(checkout: Checkout, paths: Sequence[str], query: Query) -> list[Place]:
    """Raises NoPlaceError."""
    expanded = [expand(each, query.workload, query.container) for each in paths]
    return await in_worker(lambda: search_paths(Files(checkout), expanded, query))


async def find_by_owner(reader: Reader, checkouts: Checkouts, query: Query) -> list[Place]:
    """Raises NoPlaceError or ApiError."""
    workload = query.workload
    if (owner := owner_of(workload)) is None:
        raise NoPlaceError(
            f"{workload.key} has no marks of Argo CD or Flux; set writeTo.git.repository and paths"
        )
    item = await read_owner(reader, owner, workload.key, release_of(workload))
    tracer = Tracer(reader, checkouts, query)
    if owner.kind == "Application":
        return await tracer.application(item)
    return await (tracer.helm_release(item) if owner.kind == "HelmRelease" else tracer.kustomization(item))
