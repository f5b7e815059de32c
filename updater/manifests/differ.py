"""Works out what an edit does to everything that reads its file, by rendering each as its deployer would."""

import asyncio
import contextlib
import copy
import json
import re
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from updater.kube.api import ApiError
from updater.kube.resources import CONFIG_MAPS, SECRETS, Object, Resource, dig, listed_at
from updater.manifests.checkouts import Checkouts, Opened, open_files, open_sources, repositories_for
from updater.manifests.deployers import Deployer, source_of
from updater.manifests.edits import Edit
from updater.manifests.files import Files
from updater.manifests.owner import (
    CHART_SOURCES,
    DEPLOYERS,
    Reader,
    argo_branch,
    argo_sources,
    flux_source,
    get_if_allowed,
    live_parameters,
    owner_of_object,
)
from updater.manifests.place import Checkout, NoPlaceError, Place
from updater.manifests.render.comparer import BrokenError, Comparer
from updater.manifests.render.deployments import application_build, helm_release_build, kustomization_build
from updater.manifests.render.diff import ObjectDiff
from updater.manifests.render.spec import Chart, RenderError, RenderSpec
from updater.manifests.worker import in_worker
from updater.model.workload import Key

_MAX_DEPTH = 4


class DeployerDiff(NamedTuple):
    """What an edit does to one deployer's objects."""

    deployer: Deployer
    changes: Sequence[ObjectDiff] = ()
    not_rendered: str = ""
    """Why that is unknown."""
    broken: str = ""


@dataclass(frozen=True, slots=True)
class Differ:
    reader: Reader
    checkouts: Checkouts
    comparer: Comparer

    async def of(self, place: Place, edit: Edit, deployers: Sequence[Deployer]) -> list[DeployerDiff]:
        """A deployer that the edit leaves alone has none."""

        async def of_one(deployer: Deployer) -> list[DeployerDiff]:
            builds = await self.builds(deployer, place.checkout)
            file = (*place.checkout[:2], place.file)
            reading = [each for each in builds if file in each.reads] or builds
            if place.is_values_file and any(
                each.tool == "kustomize" and not (each.problem or each.needs_helm) for each in reading
            ):
                return [
                    DeployerDiff(
                        deployer, not_rendered="its values reach the chart through a ConfigMap or a Secret"
                    )
                ]
            return await self._follow(
                deployer, place.checkout, [self.comparer.of_edit(each, place, edit) for each in reading]
            )

        found = (
            await asyncio.gather(*map(of_one, deployers))
            if deployers[1:]
            else [await of_one(each) for each in deployers]
        )
        # Two parents may deploy one object.
        by_deployer = {
            each.deployer.key if each.deployer.is_live else id(each): each for one in found for each in one
        }
        return list(by_deployer.values())

    async def _follow(
        self,
        deployer: Deployer,
        checkout: Checkout,
        comparisons: Sequence[Awaitable[list[ObjectDiff]]],
        depth: int = 0,
    ) -> list[DeployerDiff]:
        """If the edit changes an Application or a HelmRelease, what counts is what that deploys."""
        results = await asyncio.gather(*comparisons, return_exceptions=True)
        for each in results:
            if isinstance(each, RenderError):
                return [DeployerDiff(deployer, not_rendered=str(each))]
            if isinstance(each, BrokenError):
                return [DeployerDiff(deployer, broken=str(each))]
            if isinstance(each, BaseException):
                raise each
        changes = [change for each in results if isinstance(each, list) for change in each]
        own = [each for each in changes if not each.deployer or depth == _MAX_DEPTH]
        effects = [DeployerDiff(deployer, own)] if own else []
        for change in changes if depth < _MAX_DEPTH else ():
            if change.deployer:
                before, after = await self._children(deployer, change.key, *change.deployer)
                pairs = zip(
                    await self.builds(before, checkout), await self.builds(after, checkout), strict=False
                )
                following = [self.comparer.of_builds(*each) for each in pairs]
                effects += await self._follow(before, checkout, following, depth + 1)
        return effects

    async def _children(self, parent: Deployer, key: Key, *versions: Object) -> list[Deployer]:
        key, live = key._replace(namespace=key.namespace or parent.namespace), None
        if parent.is_live and "${" not in key.namespace and not dig(parent.item, "spec", "kubeConfig"):
            found = await self._get(DEPLOYERS[key.kind], key)
            # The parent may deploy it to another cluster, while ours has one of that name.
            owner = found and owner_of_object(found, key.kind)
            live = found if owner and owner.name == parent.key.name else None
        items = [copy.deepcopy(each) for each in versions]
        for item in items:
            item["metadata"] = {"name": key.name, "namespace": key.namespace}
            item["status"] = dig(live, "status")
            for source, running in zip(argo_sources(item), argo_sources(live or {}), strict=False):
                if added := live_parameters(running, source):
                    known = dig(source, "helm", "parameters") or ()
                    source["helm"] = (source.get("helm") or {}) | {"parameters": [*known, *added]}
        return [Deployer(key, each, "" if live else parent.file or str(parent)) for each in items]

    async def builds(self, deployer: Deployer, checkout: Checkout | None) -> list[RenderSpec]:
        """Where a source follows the checkout's branch, it is read at the checkout's commit."""
        if (item := deployer.item) is None:
            return [deployer.build] if deployer.build else []
        if deployer.key.kind == "Application":
            builds = await self._application_builds(deployer, item, checkout)
        elif deployer.key.kind == "HelmRelease":
            chart, values = (
                await self._chart(deployer, item, checkout),
                await self._values_from(deployer, item),
            )
            builds = [await in_worker(helm_release_build, item, chart, values)]
        else:
            files = await self._flux_files(deployer, source_of(deployer.key.kind, item), checkout)
            problem = RenderSpec(
                tool="kustomize", problem=str(files), arguments=(json.dumps(item.get("spec")),)
            )
            builds = [
                await in_worker(kustomization_build, item, files) if isinstance(files, Files) else problem
            ]
        return [await self.for_our_cluster(each) if each.tool == "helm" else each for each in builds]

    async def _application_builds(
        self, deployer: Deployer, item: Object, checkout: Checkout | None
    ) -> list[RenderSpec]:
        sources = argo_sources(item)
        is_followed = [
            checkout and not each.get("chart") and checkout.is_followed_by(*argo_branch(each))
            for each in sources
        ]
        opened: Opened = [None] * len(sources)
        if not all(follows or each.get("chart") for follows, each in zip(is_followed, sources, strict=True)):
            live = await self._get(DEPLOYERS["Application"], deployer.key) if deployer.is_live else None
            opened = await open_sources(self.checkouts, item | {"status": dig(live, "status")})

        def build() -> list[RenderSpec]:
            here = [
                Files(checkout) if checkout and follows else each
                for follows, each in zip(is_followed, opened, strict=True)
            ]
            return [application_build(item, at, repositories_for(item, here, at)) for at in range(len(here))]

        return await in_worker(build)

    async def _flux_files(self, deployer: Deployer, source: Key, checkout: Checkout | None) -> Files | str:
        """One that is only in Git has been found to follow the checkout."""
        try:
            if checkout and not deployer.is_live and source.kind == "GitRepository":
                return await in_worker(Files, checkout)
            followed = await flux_source(self.reader, source._asdict(), source.namespace)
            if checkout and checkout.is_followed_by(*followed):
                return await in_worker(Files, checkout)
            return await open_files(self.checkouts, *followed)
        except NoPlaceError:
            return "its source can't be read"

    async def _chart(
        self, deployer: Deployer, item: Object, checkout: Checkout | None
    ) -> Files | Chart | str:
        source, template = source_of(deployer.key.kind, item), dig(item, "spec", "chart", "spec")
        if source.kind == "GitRepository":
            return await self._flux_files(deployer, source, checkout)
        found = await self._get(CHART_SOURCES[source.kind], source) if source.kind in CHART_SOURCES else None
        if found and source.kind == "HelmChart":
            source, template = source_of(source.kind, found), found.get("spec")
            found = (
                await self._get(CHART_SOURCES[source.kind], source) if source.kind in CHART_SOURCES else None
            )
        if not (url := str(dig(found, "spec", "url") or "")):
            return f"{source.kind} {source.name} can't be read"
        # A range stands for the version that Flux has installed.
        installed = dig(item, "status", "history", "0", "chartVersion")
        if source.kind == "OCIRepository":
            ref, (repository, _, name) = dig(found, "spec", "ref") or {}, url.rstrip("/").rpartition("/")
            version = ref.get("semver") or ref.get("tag") or ""
            return Chart(repository, name, str(version), str(ref.get("digest") or ""))
        return Chart(url, str(dig(template, "chart")), str(installed or dig(template, "version") or ""))

    async def _values_from(self, deployer: Deployer, item: Object) -> list[Object | None]:
        found = []
        with contextlib.suppress(ApiError):
            for each in listed_at(item, "spec", "valuesFrom") if deployer.is_live else ():
                resource = SECRETS if dig(each, "kind") == "Secret" else CONFIG_MAPS
                found.append(await self.reader.get(resource, deployer.key.namespace, str(dig(each, "name"))))
        return found

    async def for_our_cluster(self, build: RenderSpec) -> RenderSpec:
        version, api_versions = await self.reader.capabilities()
        # Without a provider's suffix, which Helm would take for a pre-release.
        version = re.sub(r"[-+].*", "", version)
        # A flag for each, since a cluster may have more than one argument can hold.
        flags = (
            (f"--kube-version={version}", *(f"--api-versions={each}" for each in api_versions))
            if version
            else ()
        )
        return replace(build, arguments=(*flags, *build.arguments))

    async def _get(self, resource: Resource, key: Key) -> Object | None:
        return await get_if_allowed(self.reader, resource, key.namespace, key.name)
