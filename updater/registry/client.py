"""The way in to every registry: finds the credentials, and hands out repositories."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Self

from updater.model.image import ImageRef, canonical_host
from updater.model.workload import Workload
from updater.net.answers import SharedAnswers
from updater.net.http import MIB, Http
from updater.registry.access import Access
from updater.registry.credentials import Credential, matching
from updater.registry.docker_config import own_credentials
from updater.registry.host import Host, HostSettings
from updater.registry.memory import Memory
from updater.registry.repository import Repositories, Repository

PullSecrets = Callable[[Workload], Awaitable[Sequence[Any]]]
"""Gives the `auths` mapping of each of a workload's pull secrets."""

_Scope = tuple[str, tuple[Credential, ...]]


class Registry:
    def __init__(
        self,
        hosts: Mapping[str, HostSettings],
        answers: SharedAnswers,
        pull_secrets: PullSecrets | None = None,
        count_request: Callable[[str, int | None], None] = lambda _host, _status: None,
    ) -> None:
        self._settings = {canonical_host(name): settings for name, settings in hosts.items()}
        self._answers = answers
        self._pull_secrets = pull_secrets
        self._count_request = count_request
        self._http = Http()
        self._memory = Memory(4 * MIB)
        self._hosts: dict[str, Host] = {}
        self._repositories: dict[_Scope, Repository] = {}
        self._unused: dict[_Scope, Repository] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._answers.close()
        await self._http.close()

    def forget(self) -> None:
        """Starts a new poll. Logins that the last one didn't use, such as a rotated secret's, go."""
        self._answers.forget()
        self._unused, self._repositories = self._repositories, {}

    def for_workload(self, workload: Workload | None) -> Repositories:
        return lambda name: self.repository(ImageRef.parse(name), workload)

    async def repository(self, image: ImageRef, workload: Workload | None = None) -> Repository:
        """Workloads share a repository, and so its answers, only if their credentials for it are the same."""
        name = image.full_repository
        asker = workload and (workload.namespace, workload.pod.service_account, workload.pod.pull_secrets)
        credentials = await self._answers.get(
            ("credentials", name, asker), lambda: self._credentials(image, workload)
        )
        scope = (name, credentials)
        if scope in self._unused:
            self._repositories[scope] = self._unused.pop(scope)
        if scope not in self._repositories:
            self._repositories[scope] = Repository(
                name, Access(self._host(image.host), image.path, credentials), self._answers, self._memory
            )
        return self._repositories[scope]

    async def _credentials(self, image: ImageRef, workload: Workload | None) -> tuple[Credential, ...]:
        secrets = await self._pull_secrets(workload) if workload and self._pull_secrets else ()
        found = [credential for auths in secrets for credential in matching(auths, image)]
        return tuple(dict.fromkeys(found + await own_credentials(image, self._answers)))

    def _host(self, name: str) -> Host:
        if name not in self._hosts:
            settings = self._settings.get(name, HostSettings())
            self._hosts[name] = Host(name, settings, self._http, self._count_request)
        return self._hosts[name]
