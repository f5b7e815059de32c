"""Describes the builds that Argo CD and Flux would run for an object of theirs. Everything here blocks."""

import base64
import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from updater.kube.resources import Object
from updater.manifests import argocd
from updater.manifests.files import Files, join
from updater.manifests.folders import argo_kustomization, flux_kustomization, flux_variables
from updater.manifests.kustomize import overridden
from updater.manifests.manifest import split_image
from updater.manifests.nodes import Node, YamlError, from_json
from updater.manifests.releases import release_name
from updater.manifests.render.inputs import Inputs, kustomize_build, plain_build
from updater.manifests.render.spec import Chart, File, RenderSpec

SKIP_TESTS = "--skip-tests"
CHART, ARCHIVE = "chart", "chart.tgz"


@dataclass
class HelmBuild:
    """Collects the arguments of `helm template`."""

    files: dict[str, File] = field(default_factory=dict)
    charts: dict[str, Chart] = field(default_factory=dict)
    generated: dict[str, str] = field(default_factory=dict)
    from_archive: dict[str, tuple[str, bool]] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def chart_in(self, files: Files, folder: str) -> None:
        def read() -> Inputs:
            inputs = Inputs(files)
            inputs.add_chart(folder, CHART)
            return inputs

        inputs = files.once(("chart", folder), read)
        self.files |= inputs.files
        self.charts |= inputs.charts
        self.problems += inputs.problems

    def file(self, flag: str, files: Files | None, path: str, *, is_optional: bool = False) -> None:
        """`flag` ends where the file's name belongs. Without `files`, it is in the chart's archive."""
        if files and files.has_file(path):
            self.files[name := f"values/{len(self.flags)}"] = File(files.checkout, files.resolve(path)[0])
            self.flags.append(flag + name)
        elif files is None and ARCHIVE in self.charts and "://" not in path:
            self.from_archive[name := f"values/{len(self.flags)}"] = path, is_optional
            self.flags.append(flag + name)
        else:
            self.problems.append("one of its values files can't be read")

    def text(self, flag: str, text: str) -> None:
        self.generated[name := f"values/{len(self.flags)}"] = text
        self.flags.append(flag + name)

    def build(self, name: str, namespace: str) -> RenderSpec:
        return RenderSpec(
            tool="helm",
            folder=ARCHIVE if ARCHIVE in self.charts else CHART,
            files=self.files,
            charts=self.charts,
            generated=self.generated,
            from_archive=self.from_archive,
            arguments=(*self.flags, SKIP_TESTS, f"--namespace={namespace or 'default'}", "--", name),
            problem=min(self.problems, default=""),
        )


def overlay_build(files: Files, file: str) -> RenderSpec:
    return files.once(("render", file), lambda: kustomize_build(files, file, files.first_document(file)))


def chart_build(files: Files, folder: str, values: str, name: str, namespace: str) -> RenderSpec:
    """For a chart that no known object deploys."""
    helm = HelmBuild()
    helm.chart_in(files, folder)
    if values != join(folder, "values.yaml"):
        helm.file("--values=", files, values)
    return helm.build(name, namespace)


def application_build(item: Object, position: int, repositories: Mapping[str, Files | None]) -> RenderSpec:
    """Of one of its sources."""
    application = from_json({"metadata": {"name": item["metadata"].get("name")}, "spec": item.get("spec")})
    source, files = argocd.sources_of(application)[position], repositories[""]
    source = _with_source_files(application, source, files) if files else source
    is_plugin = argocd.tool_of(source, files) == "plugin"
    # A plugin is taken to read what the plain tool would.
    source = Node({key: each for key, each in source.fields.items() if key != "plugin"})
    tool = argocd.tool_of(source, files)
    if tool == "helm":
        build = _argo_helm(application, source, repositories)
    elif files is None or tool == "ref":
        build = RenderSpec(tool="none")
    elif tool == "directory":
        build = plain_build(files, argocd.directory_files(files, source))
    else:
        images = source.get("kustomize", "images").items
        entries = from_json(
            [_image_entry(argocd.substitute(each.text, application, source)) for each in images]
        )
        file, kustomization = argo_kustomization(files, source)
        settings = overridden(kustomization, {"images": entries})
        key = ("render", file, str(source.plain()), str(entries.plain()))
        build = files.once(key, lambda: kustomize_build(files, file, settings))
    return replace(build, problem="a plugin renders it") if is_plugin else build


def _with_source_files(application: Node, source: Node, files: Files) -> Node:
    for name in (".argocd-source.yaml", f".argocd-source-{application.get('metadata', 'name').text}.yaml"):
        overrides = files.first_document(join(argocd.folder_of(source), name))
        for tool in ("helm", "kustomize", "directory", "plugin"):
            if overrides.get(tool).fields:
                source = Node(
                    source.fields | {tool: Node(source.get(tool).fields | overrides.get(tool).fields)}
                )
    return source


def _image_entry(text: str) -> dict[str, str]:
    """From `[OLD=]NAME[:TAG][@DIGEST]`."""
    old, _, new = text.rpartition("=")
    name, tag, digest = split_image(new)
    entry = {"name": old or name, "newName": name if old else "", "newTag": tag, "digest": digest}
    return {key: each for key, each in entry.items() if each}


def _argo_helm(application: Node, source: Node, repositories: Mapping[str, Files | None]) -> RenderSpec:
    helm, settings = HelmBuild(), source.get("helm")
    if source.get("chart").text:
        url, name, version = (source.get(key).text for key in ("repoURL", "chart", "targetRevision"))
        helm.charts[ARCHIVE] = Chart(url, name, version)
    elif files := repositories[""]:
        helm.chart_in(files, argocd.folder_of(source))
    else:
        helm.problems.append("the repository of its chart can't be read")
    references = {each.text.partition("/")[0] for each in settings.get("valueFiles").items}
    if any(name in references and name and files is None for name, files in repositories.items()):
        helm.problems.append("one of its values files can't be read")
    for each in argocd.value_files(application, source, repositories):
        helm.file("--values=", *each, is_optional=settings.get("ignoreMissingValueFiles").text == "true")
    inline = settings.get("valuesObject")
    helm.text(
        "--values=", settings.get("values").text if inline.value is None else json.dumps(inline.to_json())
    )
    for parameter in settings.get("parameters").items:
        value = argocd.substitute(parameter.get("value").text, application, source)
        value = value if re.fullmatch(r"\{.*\}", value) else re.sub(r"(?<!\\),", r"\\,", value)
        flag = "--set-string" if parameter.get("forceString").text == "true" else "--set"
        helm.flags.append(f"{flag}={parameter.get('name').text}={value}")
    for parameter in settings.get("fileParameters").items:
        located = argocd.locate(parameter.get("path").text, application, source, repositories)
        helm.file(f"--set-file={_key(parameter.get('name').text)}=", *located)
    namespace = settings.get("namespace").text or application.get("spec", "destination", "namespace").text
    return helm.build(settings.get("releaseName").text or application.get("metadata", "name").text, namespace)


def _key(text: str) -> str:
    """With a comma or an equals sign, it could name another file."""
    return re.sub(r"[,=]|\\(?!\.)", "_", text)


def helm_chart_build(files: Files, file: str, entry: Node, chart: Chart | None) -> RenderSpec:
    """Of an entry in a kustomization's `helmCharts`. Without `chart`, that is in the repository."""
    helm, folder = HelmBuild(), posixpath.dirname(file)
    if chart:
        helm.charts[ARCHIVE] = chart
    else:
        helm.chart_in(files, local_chart(files, file, entry))
    inline, merge = json.dumps(entry.get("valuesInline").to_json() or {}), entry.get("valuesMerge").text
    if merge == "merge":
        helm.text("--values=", inline)
    if (values := entry.get("valuesFile").text) and not (
        merge == "replace" and entry.get("valuesInline").fields
    ):
        helm.file("--values=", files, join(folder, values))
    elif merge == "merge" and chart:
        helm.file("--values=", None, "values.yaml", is_optional=True)
    if merge != "merge":
        helm.text("--values=", inline)
    for each in entry.get("additionalValuesFiles").items:
        helm.file("--values=", files, join(folder, each.text))
    switches = {"includeCRDs": "--include-crds", "skipHooks": "--no-hooks"}
    helm.flags += [flag for key, flag in switches.items() if entry.get(key).text == "true"]
    return helm.build(entry.get("releaseName").text or "release-name", entry.get("namespace").text)


def local_chart(files: Files, file: str, entry: Node) -> str:
    """The folder from which Kustomize takes an entry of `helmCharts`, if the repository has it."""
    home = files.first_document(file).get("helmGlobals", "chartHome").text or "charts"
    name, version = entry.get("name").text, entry.get("version").text
    pulled = f"{name}-{version}/" if version and entry.get("repo").text else ""
    return join(posixpath.dirname(file), f"{home}/{pulled}{name}")


def kustomization_build(item: Object, files: Files) -> RenderSpec:
    spec = from_json(item.get("spec"))

    def build() -> RenderSpec:
        return replace(
            kustomize_build(files, *flux_kustomization(files, spec)), variables=flux_variables(spec)
        )

    return files.once(("render", "flux", str(spec.plain())), build)


def helm_release_build(
    item: Object, chart: Files | Chart | str, values_from: Sequence[Object | None] = ()
) -> RenderSpec:
    """`chart` may be why there is none. `values_from` has the object for each entry of `valuesFrom`."""
    helm, spec, metadata = HelmBuild(), from_json(item.get("spec")), item["metadata"]
    template = spec.get("chart", "spec")
    if isinstance(chart, Files):
        helm.chart_in(chart, join("", template.get("chart").text.lstrip("/")))
    elif isinstance(chart, Chart):
        helm.charts[ARCHIVE] = chart
    else:
        helm.problems.append(chart)
    for each in template.get("valuesFiles").items:
        # Unlike in Helm, these replace the chart's values.yaml.
        helm.files.pop(f"{CHART}/values.yaml", None)
        files, is_optional = (
            chart if isinstance(chart, Files) else None,
            template.get("ignoreMissingValuesFiles"),
        )
        helm.file("--values=", files, join("", each.text), is_optional=is_optional.text == "true")
    given = []
    for position, reference in enumerate(spec.get("valuesFrom").items):
        try:
            given += [
                (reference.get("targetPath").text, each)
                for each in _values_from(reference, values_from[position])
            ]
        except (IndexError, YamlError):
            helm.problems.append(f"valuesFrom of HelmRelease {metadata.get('name')} can't be read")
    given.append(("", json.dumps(spec.get("values").to_json() or {})))
    for target, text in sorted(given, key=lambda each: bool(each[0])):
        helm.text(*(_at_target(target, text) if target else ("--values=", text)))
    namespace = spec.get("targetNamespace").text or metadata.get("namespace") or ""
    settings = (each.get("kustomize") for each in spec.get("postRenderers").items)
    return replace(
        helm.build(release_name(str(metadata.get("name")), spec), namespace),
        post_renderers=tuple(map(_post_renderer, settings)),
    )


def _values_from(reference: Node, item: Object | None) -> list[str]:
    """Its text, or nothing if it is optional and missing."""
    text = ((item or {}).get("data") or {}).get(reference.get("valuesKey").text or "values.yaml")
    if text is None:
        if reference.get("optional").text != "true":
            raise YamlError("is missing")
        return []
    return [
        base64.b64decode(text).decode(errors="replace") if reference.get("kind").text == "Secret" else text
    ]


def _at_target(target: str, text: str) -> tuple[str, str]:
    """A flag and its file. Flux reads the text as `--set` does, and an argument would show it to other processes."""
    if re.fullmatch(r"true|false|null|0|-?[1-9]\d{0,17}", text.lower()) and not re.search(r"[\[\\]", target):
        value = json.loads(text.lower())
        return "--values=", json.dumps(
            reduce(lambda inner, key: {key: inner}, reversed(target.split(".")), value)
        )
    is_quoted = text[1:] and text[0] == text[-1] and text[0] in "'\""
    return f"--set-file={_key(target)}=", text[1:-1] if is_quoted else text


def _post_renderer(settings: Node) -> str:
    """Only its inline patches and its images, which name no file."""
    patches = [
        {key: each.get(key).to_json() for key in ("patch", "target")}
        for each in settings.get("patches").items
    ]
    return json.dumps(
        {"resources": ["chart.yaml"], "patches": patches, "images": settings.get("images").to_json()}
    )
