"""Reads the login that Argo CD or Flux has for a chart's repository, where we may."""

import base64
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

from updater.kube.api import ApiError
from updater.kube.cluster import Cluster
from updater.kube.resources import Object, dig
from updater.manifests.owner import key_of
from updater.model.chart import ChartAddress, ChartLogin, ChartSource
from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.model.workload import PullIdentity
from updater.net.cache import SingleFlightCache
from updater.registry.credentials import matching

_TYPE = "argocd.argoproj.io/secret-type"


class _ArgoLogin(NamedTuple):
    url: str
    project: str
    is_template: bool
    """It is for every repository whose URL starts with its own."""
    login: ChartLogin

    def serves(self, address: ChartAddress, project: str) -> bool:
        own = f"{address.url}/{address.name}".lower()
        if self.project not in {"", project}:
            return False
        if self.is_template:
            return own.startswith(self.url) and urlsplit(own).netloc == urlsplit(self.url).netloc
        return self.url in {address.url.lower(), own}


@dataclass(frozen=True, slots=True)
class Logins:
    cluster: Cluster
    cache: SingleFlightCache
    """It is cleared at each poll."""

    async def add_to(self, chart: ChartSource, release: Object, flux_source: Object | None) -> ChartSource:
        """A login that can't be read stops nothing, since the repository may be public."""
        if chart.skip:
            return chart
        try:
            if release["kind"] == "Application":
                return replace(chart, logins=await self._of_argocd(release, chart.address))
            if flux_source and not _is_allowed(release, flux_source):
                return replace(
                    chart, login_hint="Flux has yet to accept its source, which is in another namespace"
                )
            logins = await self._of_flux(flux_source, chart.address) if flux_source and chart.holder else ()
            return replace(chart, logins=logins)
        except CheckError as error:
            return replace(chart, login_hint=f"the release's own login can't be read: {error}")

    async def _of_argocd(self, application: Object, address: ChartAddress) -> tuple[ChartLogin, ...]:
        namespace = dig(application, "status", "controllerNamespace") or application["metadata"]["namespace"]
        known = await self.cache.get((_TYPE, namespace), lambda: self._argo_logins(namespace))
        if known is None:
            raise CheckError(f"that takes `list` on Secrets in namespace {namespace}")
        project = str(dig(application, "spec", "project"))
        serving = (each for each in known if each.serves(address, project))
        best = max(
            serving, key=lambda each: (not each.is_template, len(each.url), each.project), default=None
        )
        return (best.login,) if best else ()

    async def _argo_logins(self, namespace: str) -> list[_ArgoLogin] | None:
        """None if we may not list them."""
        try:
            secrets = await self.cluster.secrets_labelled(namespace, f"{_TYPE} in (repository,repo-creds)")
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            return None
        found = []
        for each in secrets:
            url, project, username, password = (
                base64.b64decode(dig(each, "data", key) or "").decode(errors="replace")
                for key in ("url", "project", "username", "password")
            )
            if password and ChartAddress(url.strip(), "chart").reference:
                is_template = each["metadata"]["labels"][_TYPE] == "repo-creds"
                url = ChartAddress(url.strip(), "").url.lower()
                found.append(_ArgoLogin(url, project, is_template, ChartLogin(username, password)))
        return found

    async def _of_flux(self, source: Object, address: ChartAddress) -> tuple[ChartLogin, ...]:
        namespace, secret = key_of(source, "").namespace, str(dig(source, "spec", "secretRef", "name") or "")
        identity = PullIdentity(namespace, str(dig(source, "spec", "serviceAccountName") or ""), (secret,))

        async def read() -> tuple[ChartLogin, ...]:
            username, password = [
                (await self.cluster.value(namespace, secret, key, secret=True) or b"").decode(
                    errors="replace"
                )
                for key in ("username", "password")
            ]
            configs = await self.cluster.pull_secrets(identity) if address.is_oci else ()
            found = (each for auths in configs for each in matching(auths, ImageRef(address.reference)))
            basic = [ChartLogin(username, password)] if password else []
            return (*basic, *(ChartLogin(each.username, each.password) for each in found))

        return await self.cache.get((identity, address), read)


def _is_allowed(release: Object, source: Object) -> bool:
    """Flux may forbid a source of another namespace. It has not if it has tried the release as that is now."""
    is_tried = dig(release, "status", "lastAttemptedGeneration") == dig(release, "metadata", "generation")
    return is_tried or key_of(release, "").namespace == key_of(source, "").namespace
