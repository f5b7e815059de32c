"""Keeps a team's `http` check to a Service of its own namespace. The updater may reach much that the team can't."""

import re
from dataclasses import dataclass

from yarl import URL

from updater.kube.cluster import Cluster
from updater.kube.resources import Object
from updater.model.errors import CheckError
from updater.model.labels import selector_text


def service_in(url: URL, namespace: str) -> str:
    """The name of the Service that the URL is for. Raises ValueError if it is for any other host."""
    host = rf"([a-z][-a-z0-9]{{0,62}})(\.{re.escape(namespace)}(\.svc(\.cluster\.local)?)?)?\.?"
    if found := re.fullmatch(host, url.host or ""):
        return found[1]
    raise ValueError(
        f"can name only a Service of namespace {namespace}, such as http://{{name}}.{{namespace}}:8080/"
    )


@dataclass(frozen=True, slots=True)
class OwnServices:
    cluster: Cluster
    namespace: str

    async def locate(self, url: URL) -> tuple[URL, str]:
        """The URL with the Service's full name, and its IP address if it has one. Raises CheckError.

        DNS isn't asked, since the Service could become an `ExternalName` in between.
        """
        name, spec = await self.find(url)
        if (address := spec["clusterIP"]) == "None":
            labels = selector_text({"matchLabels": spec["selector"]})
            address = await self.cluster.ready_pod_address(self.namespace, labels)
        return url.with_host(f"{name}.{self.namespace}.svc"), address

    async def find(self, url: URL) -> tuple[str, Object]:
        """The Service's name and spec. Raises CheckError unless a team may check it."""
        try:
            name = service_in(url, self.namespace)
        except ValueError as error:
            raise CheckError(f"an UpdatePolicy {error}") from None
        spec, service = (
            await self.cluster.service_spec(self.namespace, name),
            f"Service {self.namespace}/{name}",
        )
        if spec is None:
            raise CheckError(f"{service} doesn't exist")
        if spec.get("type") == "ExternalName":
            raise CheckError(f"{service} is an ExternalName, which an UpdatePolicy can't check")
        if not spec.get("selector"):
            raise CheckError(f"{service} has no selector, so an UpdatePolicy can't check it")
        ports = {each["port"] for each in spec.get("ports") or () if each.get("protocol") == "TCP"}
        # Under IPVS, any other port of a cluster IP is the node's own.
        if url.port not in ports and spec["clusterIP"] != "None":
            raise CheckError(f"{service} has no port {url.port}")
        return name, spec
