"""The registry client: finds a workload's credentials, and opens repositories with them."""

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from cachetools import LRUCache
from yarl import URL

from updater.model.chart import ChartAddress, ChartSource
from updater.model.errors import CheckError
from updater.model.image import ImageRef, canonical_host
from updater.model.text import excerpt
from updater.model.workload import PullIdentity, Workload
from updater.net.cache import SingleFlightCache
from updater.net.http import MIB, Http, same_origin
from updater.registry.access import Access
from updater.registry.chart_index import index_cache
from updater.registry.charts import ChartRepository, IndexedChart, Indexes, OciChart
from updater.registry.clouds.hosts import refusal_hint
from updater.registry.clouds.identity import CloudIdentity
from updater.registry.credentials import Credential, from_auths, from_helper, matching
from updater.registry.errors import UnreadableError
from updater.registry.host import Host, HostSettings
from updater.registry.login import Account
from updater.registry.mirrors import Mirror, upstream_of
from updater.registry.repository import CacheKey, Repositories, Repository, blob_cache, metadata_cache

PullSecrets = Callable[[PullIdentity], Awaitable[Sequence[Any]]]
"""Gives the `auths` mapping of each of a workload's pull secrets."""

OwnLoginRule = Callable[[Workload, ImageRef], Awaitable[bool]]
"""Whether the cloud login and the Docker config serve a workload for a repository."""

_Scope = tuple[str | ChartAddress, tuple[Account, ...], str, Repository | None]


def _size_of(secrets: Sequence[Any]) -> int:
    """Parsed JSON takes several times the memory of its text."""
    return 4 * len(repr(secrets))


def own_login_advice(image: ImageRef, workload: Workload) -> str:
    line = f'{{host: "{image.host}", namespaces: [{workload.namespace}]}}'
    if workload.release:
        return f"for the updater's own login to serve this release, make its entry under `registries` {line}"
    return (
        "the updater's own login serves only repositories that the workload's pods have pulled from; name this one "
        f"in select.images, or make its entry under `registries` {line}, with all others that use its `login`"
    )


def _reference_of(address: ChartAddress) -> ImageRef:
    try:
        return ImageRef(address.reference)
    except ValueError:
        raise UnreadableError(
            f"the repository of chart {excerpt(address.name)} is no HTTP or OCI address"
        ) from None


class Registry:
    def __init__(
        self,
        hosts: Mapping[str, HostSettings],
        cache: SingleFlightCache,
        pull_secrets: PullSecrets | None = None,
        count_request: Callable[[str, int | None], None] = lambda _host, _status: None,
        *,
        own_login: OwnLoginRule | None = None,
        refuses_local: bool = False,
        mirrors: Sequence[Mirror] = (),
    ) -> None:
        """`own_login` is for images that others name. With `refuses_local`, only `hosts` may be on this machine."""
        self.mirrors = mirrors
        self._own_login = own_login
        self._settings = {canonical_host(name): settings for name, settings in hosts.items()}
        self._cache = cache
        self._pull_secrets = pull_secrets
        self._count_request = count_request
        self._http = Http(self._is_listed if refuses_local else None)
        self._blobs = blob_cache(4 * MIB)
        self._metadata = metadata_cache()
        self._hosts: dict[str, Host] = {}
        self._cloud_identities: dict[str, CloudIdentity] = {}
        self._repositories: dict[_Scope, Repository] = {}
        self._unused: dict[_Scope, Repository] = {}
        self._indexes = Indexes(self._host, self.public_chart, cache, index_cache())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._cache.close()
        for each in self._cloud_identities.values():
            await each.close()
        await self._http.close()

    def invalidate(self, repository: str | None = None) -> None:
        """Drops the cached responses of one repository, given by its full name, or of all."""
        if repository:
            upstream = upstream_of(self.mirrors, ImageRef(repository)) if self.mirrors else None
            names = {repository, upstream and upstream.full_repository}
            self._cache.clear(lambda key: isinstance(key, CacheKey) and key.repository.name in names)
            return
        self._cache.clear()
        # A login that has not been used since the last time, such as a rotated secret's, is dropped too.
        self._unused, self._repositories = self._repositories, {}

    def for_workload(self, workload: Workload | None) -> Repositories:
        """For an Application or a HelmRelease, the name of one of its charts opens that chart."""
        images = self.for_identity(workload.pull_identity if workload else None, workload)
        if workload is None or workload.release is None:
            return images
        charts = {each.address.reference: each for each in workload.release.charts.values()}

        async def open_repository(name: str) -> Repository:
            return await (self.chart(charts[name], workload) if name in charts else images(name))

        return open_repository

    async def chart(self, source: ChartSource, release: Workload) -> ChartRepository:
        """With the release's own login. In an OCI registry, ours may serve it too."""
        image, problem = _reference_of(source.address), ""
        upstream = None
        credentials: tuple[Account, ...] = tuple(Credential(*each) for each in source.logins)
        if source.address.is_oci:
            own, problem = await self._own_credentials(image, release.pull_identity, release)
            credentials += tuple(own)
            upstream = await self._upstream(image, release.pull_identity)
        problem = "; ".join(filter(None, [source.login_hint, problem]))
        return self._chart(source.address, credentials, problem, upstream)

    async def public_chart(self, address: ChartAddress) -> ChartRepository:
        return self._chart(address, (), "", None)

    def _chart(
        self,
        address: ChartAddress,
        credentials: tuple[Account, ...],
        problem: str,
        upstream: Repository | None,
    ) -> ChartRepository:
        image, scope = _reference_of(address), (address, credentials, problem, upstream)
        if not isinstance(
            chart := self._unused.pop(scope, None) or self._repositories.get(scope), ChartRepository
        ):
            parts = self._parts(image, credentials, problem)
            logins = [each for each in credentials if isinstance(each, Credential)]
            chart = (
                OciChart(*parts, upstream=upstream)
                if address.is_oci
                else IndexedChart(*parts, address, self._indexes, logins, problem)
            )
        self._repositories[scope] = chart
        return chart

    def for_identity(self, identity: PullIdentity | None, workload: Workload | None = None) -> Repositories:
        """The result looks each repository's credentials up once, so use it for one decision only.

        Without a `workload`, the rule for our own login is not asked, so no tenant may see what is found.
        """
        opened: dict[str, Repository] = {}

        async def open_repository(name: str) -> Repository:
            if name not in opened:
                opened[name] = await self.repository(ImageRef.parse(name), identity, workload)
            return opened[name]

        return open_repository

    async def repository(
        self, image: ImageRef, identity: PullIdentity | None = None, workload: Workload | None = None
    ) -> Repository:
        """Workloads share a `Repository`, and so its cache, only if their credentials for it are the same."""
        return await self._open(image, identity, workload, await self._upstream(image, identity))

    async def _upstream(self, image: ImageRef, identity: PullIdentity | None) -> Repository | None:
        """With the credentials for its own host. `mirrors` names it, so our login serves it."""
        upstream = upstream_of(self.mirrors, image)
        return await self._open(upstream, identity, None, None) if upstream else None

    async def _open(
        self,
        image: ImageRef,
        identity: PullIdentity | None,
        workload: Workload | None,
        upstream: Repository | None,
    ) -> Repository:
        secrets = await self._from_secrets(image, identity)
        own, problem = await self._own_credentials(image, identity, workload)
        scope = (
            image.full_repository,
            credentials := tuple(dict.fromkeys([*secrets, *own])),
            problem,
            upstream,
        )
        if scope in self._unused:
            self._repositories[scope] = self._unused.pop(scope)
        if scope not in self._repositories:
            self._repositories[scope] = Repository(
                *self._parts(image, credentials, problem), upstream=upstream
            )
        return self._repositories[scope]

    def _parts(
        self, image: ImageRef, credentials: tuple[Account, ...], problem: str
    ) -> tuple[str, Access, SingleFlightCache, LRUCache[Hashable, bytes], LRUCache[Hashable, Any]]:
        """What every `Repository` is made of."""
        login = self._settings.get(image.host, HostSettings()).login
        was_tried = any(isinstance(each, CloudIdentity) for each in credentials)
        hint = "" if login and problem else refusal_hint(image.host, login, was_tried=was_tried)
        access = Access(self._host(image.host), image.path, credentials, problem, hint)
        return image.full_repository, access, self._cache, self._blobs, self._metadata

    async def _own_credentials(
        self, image: ImageRef, identity: PullIdentity | None, workload: Workload | None
    ) -> tuple[list[Account], str]:
        """A broken Docker config or helper is returned as a problem, since a pull secret may work without it."""
        name, problem = image.full_repository, ""
        own: list[Account] = [*self._from_cloud(image.host, identity)]
        for source in (from_helper, from_auths):
            try:
                own += await self._cache.get((source, name), partial(source, image, self._cache))
            except CheckError as error:
                problem = str(error)
        if own and workload and not await self._is_served(workload, image):
            own, problem = [], own_login_advice(image, workload)
        return own, problem

    async def _is_served(self, workload: Workload, image: ImageRef) -> bool:
        serves = self._settings.get(image.host, HostSettings()).login_serves
        return (
            not self._own_login
            or bool(serves and serves(workload.namespace))
            or upstream_of(self.mirrors, image) is not None
            or await self._own_login(workload, image)
        )

    def _is_listed(self, url: URL) -> bool:
        return any(same_origin(url, self._host(name).origin) for name in self._settings)

    async def _from_secrets(self, image: ImageRef, identity: PullIdentity | None) -> list[Credential]:
        if identity is None or (read := self._pull_secrets) is None:
            return []
        if not (secrets := await self._cache.get(("secrets", identity), lambda: read(identity), _size_of)):
            return []

        async def match() -> list[Credential]:
            return [credential for auths in secrets for credential in matching(auths, image)]

        return await self._cache.get(("secrets", image.full_repository, identity), match)

    def _from_cloud(self, host: str, identity: PullIdentity | None) -> list[CloudIdentity]:
        settings = self._settings.get(host)
        if settings is None or settings.login is None:
            return []
        if settings.login_serves and not (identity and settings.login_serves(identity.namespace)):
            return []
        if host not in self._cloud_identities:
            self._cloud_identities[host] = CloudIdentity(settings.login, self._host(host))
        return [self._cloud_identities[host]]

    def _host(self, name: str) -> Host:
        if name not in self._hosts:
            settings = self._settings.get(name, HostSettings())
            self._hosts[name] = Host(name, settings, self._http, self._count_request)
        return self._hosts[name]
