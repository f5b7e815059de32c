"""Reads other tools' objects, such as Argo CD's Applications, which may be in another cluster."""

import zlib
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, NamedTuple

from pydantic_core import to_json

from updater.kube.api import Api, ApiError, Query
from updater.kube.discovery import api_versions
from updater.kube.resources import Object, Resource
from updater.net.cache import SingleFlightCache


class Listing(NamedTuple):
    items: Sequence[Object] = ()
    """Only the name, the namespace, the owners and the spec of each."""
    checksum: int = 0


class ArgoCdCluster(NamedTuple):
    """Where Argo CD runs, if not in our cluster."""

    api: Api
    destinations: Collection[str]
    """The names and addresses that our cluster has there."""


@dataclass(frozen=True, slots=True)
class ObjectReader:
    """Without an `api`, there are no objects."""

    api: Api | None
    cache: SingleFlightCache
    argocd: ArgoCdCluster | None = None

    def api_for(self, resource: Resource) -> Api | None:
        return (
            self.argocd.api if self.argocd and resource.api_version.startswith("argoproj.io/") else self.api
        )

    def is_here(self, destination: Any) -> bool | None:
        if self.argocd is None:
            return None
        names = (
            [destination.get(each) for each in ("name", "server")] if isinstance(destination, dict) else []
        )
        ours = {each.rstrip("/") for each in self.argocd.destinations}
        return any(str(each).rstrip("/") in ours for each in names if each)

    async def get(self, resource: Resource, namespace: str, name: str) -> Object | None:
        if (api := self.api_for(resource)) is None or not name.strip(".") or not namespace.strip("."):
            return None
        try:
            return await self.cache.get(
                (resource, namespace, name), lambda: api.get(resource, namespace, name)
            )
        except ApiError as error:
            raise self._with_cluster(error, api) from None

    async def named(self, resource: Resource, name: str) -> list[Object]:
        """In all namespaces."""
        escaped = name.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")

        async def fetch() -> list[Object]:
            return [
                each async for each in self._list(resource, {"fieldSelector": f"metadata.name={escaped}"})
            ]

        return await self.cache.get((resource, None, name), fetch)

    async def every(self, resource: Resource) -> Listing:
        async def fetch() -> Listing:
            items, checksum = [], 0
            async for each in self._list(resource, {}):
                metadata = {
                    key: each["metadata"].get(key) for key in ("name", "namespace", "ownerReferences")
                }
                items.append({"metadata": metadata, "spec": each.get("spec")})
                checksum = zlib.crc32(to_json(items[-1]), checksum)
            return Listing(items, checksum)

        return await self.cache.get((resource, None), fetch)

    async def capabilities(self) -> tuple[str, list[str]]:
        if (api := self.api) is None:
            return "", []

        async def fetch() -> tuple[str, list[str]]:
            return (await api.read("/version"))["gitVersion"], await api_versions(api)

        return await self.cache.get("capabilities", fetch)

    async def _list(
        self, resource: Resource, query: Query, namespace: str | None = None
    ) -> AsyncIterator[Object]:
        if (api := self.api_for(resource)) is None:
            return
        try:
            async for page in api.pages(resource, namespace, query):
                for each in page["items"]:
                    yield each
        except ApiError as error:
            # In another cluster, a Role in Argo CD's namespace is enough.
            if error.status == HTTPStatus.FORBIDDEN and api is not self.api and not namespace:
                async for each in self._list(resource, query, api.login.namespace):
                    yield each
            elif error.status != HTTPStatus.NOT_FOUND:
                raise self._with_cluster(error, api) from None

    def _with_cluster(self, error: ApiError, api: Api) -> ApiError:
        where = "in the cluster of argocd.kubeconfigFile"
        return error if api is self.api else ApiError(f"{where}: {error}", error.status, error.reason)
