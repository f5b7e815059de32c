"""Copies what a build reads to an empty folder. It blocks."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from updater.kube.resources import dig, listed_at
from updater.manifests.files import KUSTOMIZATION_NAMES, read_file
from updater.manifests.nodes import Node, YamlError, parse_rendered
from updater.manifests.render.inputs import SETTINGS
from updater.manifests.render.spec import RenderError, RenderSpec

_MAX_INPUT_MIB = 64


def copy_files(build: RenderSpec, folder: Path, fetched: Mapping[str, bytes]) -> None:
    """Raises RenderError."""
    size, made = 0, {folder}

    def new(path: str) -> Path:
        if path.startswith("/") or ".." in path.split("/"):
            raise RenderError("the repository has a path that leads outside it")
        if (parent := (file := folder / path).parent) not in made:
            parent.mkdir(parents=True, exist_ok=True)
            made.add(parent)
        return file

    try:
        for path, content in _contents(build, fetched):
            if (size := size + len(content)) > _MAX_INPUT_MIB << 20:
                raise RenderError(f"it reads more than {_MAX_INPUT_MIB} MiB")
            new(path).write_bytes(content)
        if SETTINGS in build.generated:
            _add_settings(folder / build.folder, json.loads(build.generated[SETTINGS]))
        # Last, so that nothing is written through one.
        for link, target in [(new(path), each) for path, each in build.links.items()]:
            link.symlink_to(folder / target)
    except YamlError as error:
        raise RenderError(f"one of its files {error}") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "a name is invalid"
        raise RenderError(f"its files can't be copied: {cause}") from None


def _contents(build: RenderSpec, fetched: Mapping[str, bytes]) -> Iterator[tuple[str, bytes]]:
    yield from ((path, read_file(each.checkout.tree, each.path)) for path, each in build.files.items())
    yield from ((path, each.encode()) for path, each in build.generated.items())
    yield from fetched.items()


def _add_settings(folder: Path, settings: dict[str, Any]) -> None:
    """Argo CD and Flux change the kustomization file itself, or make one."""
    folder.mkdir(parents=True, exist_ok=True)
    file = next(
        (each for name in KUSTOMIZATION_NAMES if (each := folder / name).exists()),
        folder / KUSTOMIZATION_NAMES[0],
    )
    own = Node(parse_rendered(file.read_text())[0].fields).to_json() if file.exists() else {}
    # Both replace an entry of the same name.
    replaced = {str(dig(each, "name")) for each in listed_at(settings, "images")}
    own["images"] = [each for each in listed_at(own, "images") if str(dig(each, "name")) not in replaced]
    for key, each in settings.items():
        own[key] = [*listed_at(own, key), *each] if isinstance(each, list) else each
    file.write_text(json.dumps(own))
