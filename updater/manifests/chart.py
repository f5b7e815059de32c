"""What a chart's own files say about how it uses an image's values. Templates are searched, never run."""

import contextlib
import posixpath
import re
from dataclasses import dataclass
from typing import Literal

from updater.manifests.files import Files, is_under, join
from updater.manifests.nodes import YamlError
from updater.manifests.values import Keys

_FIXED_IMAGE = re.compile(r"""[ -]*image: +["']?([\w./:@-]+)["']?\s*(#|$)""")
_ADDS_V = re.compile(r'"v(%s)?" \$?\.Chart\.AppVersion')


@dataclass(frozen=True, slots=True)
class Chart:
    name: str
    app_version: str
    dependencies: frozenset[str]
    templates: str
    fixed_images: frozenset[str]
    """Written out in a template, whatever the values say."""

    def _is_complete(self, keys: Keys) -> bool:
        """Whether the templates that use these values are all here, and not in a library or a subchart."""
        return bool(self.templates) and keys[0] not in self.dependencies and "common" not in self.dependencies

    def uses(self, keys: Keys) -> bool:
        pattern = rf'[."]{re.escape(keys[-1])}\b'
        return not self._is_complete(keys) or bool(self.dependencies or re.search(pattern, self.templates))

    def default_tags(self, keys: Keys) -> list[str]:
        """What an empty tag stands for, as far as setting the tag gives that same spelling. Empty if unknown."""
        if not self.app_version or keys[0] in self.dependencies:
            return []
        return [self.app_version, *([f"v{self.app_version}"] if _ADDS_V.search(self.templates) else [])]

    def digest_format(self, keys: Keys) -> Literal["digest", "hex", "unknown", "unused"]:
        """It is unknown if the templates that use it are elsewhere, and unused unless these make it clear."""
        if keys[0] in self.dependencies:
            return "unknown"
        suffixes = (".Values." + ".".join(keys), "." + ".".join(keys[-2:]), f".{keys[-1]}", f"${keys[-1]}")
        for suffix in suffixes:
            pattern = re.compile(re.escape(suffix) + r"\b")
            lines = [each for each in self.templates.splitlines() if "@" in each and pattern.search(each)]
            if formats := {"@sha256:" in each and "trimPrefix" not in each for each in lines}:
                return "unused" if len(formats) > 1 else "hex" if formats.pop() else "digest"
        return "unused" if self._is_complete(keys) else "unknown"


def chart_in(files: Files, folder: str) -> Chart | None:
    def read() -> Chart:
        metadata = files.first_document(join(folder, "Chart.yaml"))
        dependencies = metadata.get("dependencies").items
        names = {each.get(key).text for each in dependencies for key in ("name", "alias")}
        subcharts = join(folder, "charts")
        names |= {each[len(subcharts) + 1 :].partition("/")[0] for each in files.under(subcharts)}
        lines, tests = [], join(folder, "templates/tests")
        for path in files.under(join(folder, "templates")):
            if not is_under(path, tests):
                with contextlib.suppress(YamlError):
                    lines += files.read(path).decode(errors="replace").splitlines()
        return Chart(
            name=metadata.get("name").text,
            app_version=metadata.get("appVersion").text,
            dependencies=frozenset(names - {""}),
            templates="\n".join(each for each in lines if "{{" in each),
            fixed_images=frozenset(found[1] for each in lines if (found := _FIXED_IMAGE.match(each))),
        )

    return files.once(("chart", folder), read) if join(folder, "Chart.yaml") in files else None


def chart_folder(files: Files, path: str) -> str | None:
    """The nearest folder above the file that holds a chart."""
    while path:
        path = posixpath.dirname(path)
        if posixpath.join(path, "Chart.yaml") in files:
            return path
    return None
