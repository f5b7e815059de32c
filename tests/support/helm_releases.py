"""Flux's controllers can't be had. This deploys a HelmRelease with the real Helm, and writes its status as they do."""

import json

import yaml

from tests.support.deployers import define_flux
from updater.manifests.owner import CHART_SOURCES, HELM_RELEASES
from updater.registry.manifest import hash_of
from updater.sandbox.definitions import as_list, define, definition
from updater.sandbox.processes import environment, run
from updater.sandbox.programs import program

OCI_REPOSITORIES, HELM_REPOSITORIES = CHART_SOURCES["OCIRepository"], CHART_SOURCES["HelmRepository"]


def flux_object(resource, name, spec):
    return {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"name": name},
        "spec": spec,
    }


def from_repository(shop, name="shop", version="1.0.0", repository=None, chart="shop", **spec):
    template = {"chart": chart, "version": version, "sourceRef": {"kind": "HelmRepository", "name": name}}
    return [
        flux_object(HELM_REPOSITORIES, name, {"url": shop.index.url} | (repository or {})),
        flux_object(HELM_RELEASES, name, {"chart": {"spec": template}} | spec),
    ]


def from_registry(shop, *names, **ref):
    spec = {"chartRef": {"kind": "OCIRepository", "name": "shop"}}
    releases = [flux_object(HELM_RELEASES, each, spec) for each in names or ["shop"]]
    return [
        flux_object(OCI_REPOSITORIES, "shop", {"url": shop.oci_url, "ref": ref or {"tag": "1.0.0"}}),
        *releases,
    ]


def condition(kind, status, reason="", message=""):
    return {"type": kind, "status": status, "reason": reason, "message": message}


class HelmController:
    def __init__(self, shop):
        self.shop, self.scene = shop, shop.scene
        define_flux(self.scene.box.cluster)
        resources = (HELM_RELEASES, OCI_REPOSITORIES, HELM_REPOSITORIES)
        define(self.scene.box.cluster, *(definition(each, has_status_subresource=True) for each in resources))

    async def install(self, objects):
        self.scene.kubectl("apply", "--server-side", "--filename=-", stdin=as_list(*objects))
        for each in objects:
            if each["kind"] == "HelmRelease":
                await self.upgrade(each["metadata"]["name"])

    async def get(self, resource=HELM_RELEASES, name="shop"):
        return await self.scene.api.get(resource, self.scene.namespace, name)

    async def upgrade(self, name="shop", failure=""):
        item = await self.get(name=name)
        archive, version, digest = await self._chart(item)
        self._apply(name, archive)
        history = item.get("status", {}).get("history", [])
        latest = {"version": len(history) + 1, "chartVersion": version, "ociDigest": digest}
        state = "False" if failure else "True"
        await self._set_status(
            name,
            lastAttemptedRevision=version,
            lastAttemptedGeneration=item["metadata"]["generation"],
            lastAttemptedRevisionDigest=digest,
            history=[latest | {"status": "failed" if failure else "deployed"}, *history],
            conditions=[condition(each, state, message=failure) for each in ("Ready", "Released")],
        )
        for each in () if failure or history else await self.scene.names("Deployment"):
            await self.scene.settled("Deployment", each)

    async def remediate(self, name="shop"):
        status = (await self.get(name=name))["status"]
        history = [status["history"][1] | {"version": len(status["history"]) + 1}, *status["history"]]
        self._apply(name, self.shop.index.files[f"shop-{history[0]['chartVersion']}.tgz"])
        await self._set_status(
            name, history=history, conditions=[*status["conditions"], condition("Remediated", "True")]
        )

    async def _chart(self, item):
        if template := item["spec"].get("chart", {}).get("spec"):
            return (
                self.shop.index.files[f"{template['chart']}-{template['version']}.tgz"],
                template["version"],
                None,
            )
        ref, registry = (await self.get(OCI_REPOSITORIES))["spec"]["ref"], self.scene.box.registry
        path = f"{self.scene.namespace}/charts/shop"
        content = registry.request("GET", f"{path}/manifests/{ref.get('digest') or ref['tag']}")
        blobs = [json.loads(content)["config"], *json.loads(content)["layers"]]
        config, archive = (registry.request("GET", f"{path}/blobs/{each['digest']}") for each in blobs)
        return archive, f"{json.loads(config)['version']}+{hash_of(content)[7:19]}", hash_of(content)

    def _apply(self, name, archive):
        (file := self.scene.directory / "chart.tgz").write_bytes(archive)
        text = run([program("helm"), "template", name, file], environment(self.scene.directory))
        marks = {
            "helm.toolkit.fluxcd.io/name": name,
            "helm.toolkit.fluxcd.io/namespace": self.scene.namespace,
        }
        if items := [each for each in yaml.safe_load_all(text) if each]:
            for each in items:
                each["metadata"]["labels"] = each["metadata"].get("labels", {}) | marks
            self.scene.kubectl("apply", "--server-side", "--filename=-", stdin=as_list(*items))

    async def _set_status(self, name, **status):
        await self.scene.api.patch(
            HELM_RELEASES, self.scene.namespace, name, {"status": status}, subresource="status"
        )
