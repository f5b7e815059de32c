"""Uses API discovery to find a resource type by any name that kubectl accepts."""

import asyncio
from dataclasses import dataclass, field, replace
from http import HTTPStatus

from updater.kube.api import Api, ApiError
from updater.kube.resources import Object, Resource
from updater.model.errors import ConfigError
from updater.model.text import excerpt, suggestion

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json"
_GROUP_SECONDS = 5


@dataclass(frozen=True, slots=True)
class _DiscoveredResource:
    resource: Resource
    names: set[str]
    short_names: list[str]


@dataclass(slots=True)
class _Catalogue:
    """The discovered resource types, in the server's order of preference."""

    resources: list[_DiscoveredResource] = field(default_factory=list)
    unavailable: list[str] = field(default_factory=list)

    def add(self, resource: Resource, singular: str | None, entry: Object) -> None:
        names = {resource.plural, resource.kind.lower(), singular or resource.plural}
        self.resources.append(_DiscoveredResource(resource, names, entry.get("shortNames") or []))

    def find(self, word: str) -> Resource | None:
        """Finds a resource. Full names win over short names, and an exact group over a group prefix."""
        name, _, qualifier = word.lower().partition(".")
        named = [each.resource for each in self.resources if name in each.names]
        named += [each.resource for each in self.resources if name in each.short_names]
        if not qualifier:
            return next(iter(named), None)
        for resource in named:
            group, _, version = resource.api_version.rpartition("/")
            if qualifier in {group, f"{version}.{group}"}:
                return resource
        by_prefix = (each for each in named if each.api_version.rpartition("/")[0].startswith(qualifier))
        return next(by_prefix, None)


async def resource_named(api: Api, word: str) -> Resource:
    """Finds a resource by plural, singular, kind or short name, optionally with `.group` or `.version.group`."""
    catalogue = _Catalogue()
    await _read(api, "/api", catalogue)
    # The core group comes first, so nothing else can claim one of its full names.
    if not any(word.lower() in each.names for each in catalogue.resources):
        await _read(api, "/apis", catalogue)
    if resource := catalogue.find(word):
        return resource
    close = suggestion(word, (each.resource.plural for each in catalogue.resources))
    unavailable = excerpt(", ".join(catalogue.unavailable))
    hint = f" (no answer came from {unavailable})" if catalogue.unavailable else ""
    raise ConfigError(f"the server doesn't have a resource type {word!r}{hint}{close}")


async def served_as(api: Api, resource: Resource) -> Resource | None:
    """The kind with its real plural. By discovery, since a list that is forbidden is refused for any kind."""
    try:
        served = await api.read(f"/apis/{resource.api_version}")
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return None
        raise
    found = (each for each in served.get("resources") or () if each["kind"] == resource.kind)
    entry = next((each for each in found if "/" not in each["name"]), None)
    return replace(resource, plural=entry["name"], namespaced=entry["namespaced"]) if entry else None


async def is_served(api: Api, resource: Resource) -> bool:
    return await served_as(api, resource) is not None


async def api_versions(api: Api) -> list[str]:
    """As a chart may ask for them: each group's versions, alone and with each kind."""
    catalogue = _Catalogue()
    for root in ("/api", "/apis"):
        await _read(api, root, catalogue)
    served = [each.resource for each in catalogue.resources]
    return sorted({name for each in served for name in (each.api_version, f"{each.api_version}/{each.kind}")})


def with_kind(resource: Resource, item: Object) -> Object:
    """Adds `apiVersion` and `kind`, which the API server omits from the items of a list."""
    return {"apiVersion": resource.api_version, "kind": resource.kind} | item


async def _read(api: Api, root: str, catalogue: _Catalogue) -> None:
    response = await api.read(root, _AGGREGATED)
    if response.get("kind") != "APIGroupDiscoveryList":
        await _read_each_group(api, root, response, catalogue)
        return
    for group in response.get("items") or ():
        for version in group.get("versions") or ():
            api_version = f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/")
            if version.get("freshness") == "Stale":
                catalogue.unavailable.append(api_version)
            for each in version.get("resources") or ():
                if kind := (each.get("responseKind") or {}).get("kind"):
                    resource = Resource(api_version, each["resource"], kind, each["scope"] == "Namespaced")
                    catalogue.add(resource, each.get("singularResource"), each)


async def _read_each_group(api: Api, root: str, response: Object, catalogue: _Catalogue) -> None:
    """Discovers each API group separately, for servers before 1.30, which lack aggregated discovery v2."""

    async def entries(api_version: str) -> list[Object]:
        try:
            async with asyncio.timeout(_GROUP_SECONDS if root == "/apis" else None):
                return (await api.read(f"{root}/{api_version}")).get("resources") or []
        except (ApiError, TimeoutError):
            catalogue.unavailable.append(api_version)
            return []

    versions = list(response.get("versions") or ())
    for group in response.get("groups") or ():
        preferred_first = filter(None, [group.get("preferredVersion"), *group["versions"]])
        versions += dict.fromkeys(each["groupVersion"] for each in preferred_first)
    for api_version, listed in zip(versions, await asyncio.gather(*map(entries, versions)), strict=True):
        for each in listed:
            if "/" not in each["name"]:
                resource = Resource(api_version, each["name"], each["kind"], each["namespaced"])
                catalogue.add(resource, each.get("singularName"), each)
