"""Finds an install and reads its state, with whatever rights the user has."""

from dataclasses import dataclass, field, replace
from http import HTTPStatus

from updater.kube.api import Api, ApiError
from updater.kube.discovery import resource_named
from updater.kube.heartbeat import DaemonHealth, Heartbeat
from updater.kube.identity import own_user_name
from updater.kube.kinds import fixed_kind_named, unknown_kind
from updater.kube.kinds.custom import CustomKind
from updater.kube.kinds.kind import Kind
from updater.kube.resources import CONFIG_MAPS, Object
from updater.ledger import policy_summary, team_status
from updater.ledger.ledger import Ledger
from updater.ledger.shard import LEDGER_LABEL, LedgerError
from updater.model.errors import ConfigError, UpdaterError
from updater.model.kinds import is_custom, kind_name
from updater.model.request import MAX_REASON_LENGTH, Requester
from updater.model.text import printable
from updater.model.workload import Key, Workload


class KindRemovedError(UpdaterError):
    """The ledger has workloads of a kind whose CRD is gone."""


@dataclass(slots=True)
class Install:
    api: Api
    ledger: Ledger
    team_namespace: str | None = None
    """Set if the user may read only this namespace's team status, which `ledger` then holds."""

    _kinds: dict[str, Kind] = field(default_factory=dict)

    def kind_in_ledger(self, word: str) -> str | None:
        """It needs no CRD, so a history outlasts that. Raises ConfigError if two groups have the name."""
        if fixed := fixed_kind_named(word):
            return fixed.name
        found = [name for name in self._custom_kinds() if CustomKind.known_as(name).is_called(word)]
        if found[1:]:
            raise ConfigError(f"{word!r} may be {' or '.join(found)}; add the group")
        return next(iter(found), None)

    async def kind_named(self, word: str) -> Kind:
        """No config says where a custom kind's images are, so `Ledger.with_images` adds them."""
        if word not in self._kinds:
            self._kinds[word] = fixed_kind_named(word) or await self._discover(word)
        return self._kinds[word]

    async def _discover(self, word: str) -> Kind:
        known = self.kind_in_ledger(word)
        try:
            resource = await resource_named(self.api, known or word)
        except ConfigError:
            resource = None
        name = kind_name(resource.api_version, resource.kind) if resource else ""
        if resource and is_custom(name) and known in {None, name}:
            return replace(CustomKind.known_as(name), resource=resource)
        if known:
            raise KindRemovedError(f"the cluster no longer has the kind {known}")
        raise ConfigError(unknown_kind(word, self._custom_kinds()))

    def _custom_kinds(self) -> list[str]:
        entries = (*self.ledger.workloads, *self.ledger.workloads.deleted())
        return sorted(filter(is_custom, {each.key.kind for each in entries}))

    async def refresh(self) -> None:
        if self.team_namespace:
            latest = await _team_ledger(self.api, self.team_namespace, self.ledger.instance)
            self.ledger = latest or self.ledger
            return
        await self.ledger.refresh()
        if self.ledger.problem:
            raise LedgerError(f"the ledger can't be read: {self.ledger.problem}")

    async def health(self) -> DaemonHealth:
        return await Heartbeat(self.api, self.ledger.namespace, self.ledger.instance).read()

    async def policies(self) -> list[policy_summary.PolicySummary]:
        """As the daemon last published them. Empty for a user who may not read its heartbeat."""
        heartbeat = Heartbeat(self.api, self.ledger.namespace, self.ledger.instance)
        return policy_summary.decode(await heartbeat.read_policies())


async def open_install(api: Api, instance: str | None, namespace: str | None, team_namespace: str) -> Install:
    """`namespace` is the install's. Without rights there, the team status in `team_namespace` is read."""
    try:
        install = Install(api, await find_ledger(api, instance, namespace))
        await install.refresh()
    except ConfigError:
        raise
    except UpdaterError as error:
        if ledger := await _team_ledger(api, team_namespace, instance):
            return Install(api, ledger, team_namespace)
        if isinstance(error, _ForbiddenError):
            raise UpdaterError(
                f"{error}, and namespace {team_namespace} has no team status; "
                "ask for that right, or for `teamStatus: true`"
            ) from None
        raise
    return install


class _ForbiddenError(UpdaterError):
    pass


class NoInstallError(UpdaterError):
    pass


async def find_ledger(api: Api, instance: str | None, namespace: str | None) -> Ledger:
    """It is not read yet."""
    labels = f"{LEDGER_LABEL}={instance}" if instance else LEDGER_LABEL
    items = await _list(api, namespace, labels)
    is_restricted = items is None
    if is_restricted and not namespace:
        items = await _list(api, api.login.own_namespace, labels)
    found = _installs(items or [], LEDGER_LABEL)
    if not found and is_restricted:
        where = (
            f"in namespace {namespace}" if namespace else "in the updater's namespace (--updater-namespace)"
        )
        raise _ForbiddenError(f"reading the ledger takes `list` and `get` on ConfigMaps {where}")
    if not found:
        where = f"in namespace {namespace}" if namespace else "in this cluster"
        raise NoInstallError(
            f"found no install{f' named {instance}' if instance else ''} {where}; "
            "one appears once `updater run` has selected a workload"
        )
    return Ledger(api, *_only(found), read_only=True)


async def _team_ledger(api: Api, namespace: str, instance: str | None) -> Ledger | None:
    labels = f"{team_status.TEAM_LABEL}={instance}" if instance else team_status.TEAM_LABEL
    if listed := await _list(api, namespace, labels):
        _, instance = _only(_installs(listed, team_status.TEAM_LABEL))
    try:
        # The right to get this one ConfigMap is enough.
        item = await api.get(CONFIG_MAPS, namespace, team_status.team_status_name(instance or "updater"))
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        raise UpdaterError(
            f"you may read neither the ledger nor the team status; "
            f"that takes `get` on ConfigMaps in namespace {namespace}"
        ) from None
    return team_status.decode(item) if item else None


async def _list(api: Api, namespace: str | None, labels: str) -> list[Object] | None:
    """None without the right to."""
    try:
        return await api.items(CONFIG_MAPS, namespace, labels, metadata=True)
    except ApiError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            return None
        raise


def _installs(items: list[Object], label: str) -> set[tuple[str, str]]:
    return {(each["metadata"]["namespace"], each["metadata"]["labels"][label]) for each in items}


def _only(found: set[tuple[str, str]]) -> tuple[str, str]:
    if len(found) > 1:
        choices = ", ".join(f"{name} in {namespace}" for namespace, name in sorted(found))
        # `plan` and `explain` have no `--instance`, since their config names it.
        flags = "--instance and " * (len({name for _, name in found}) > 1) + "--updater-namespace"
        raise ConfigError(f"there are several installs ({choices}); choose with {flags}")
    return min(found)


async def requester(api: Api, reason: str) -> Requester:
    if len(reason := printable(" ".join(reason.split()))) > MAX_REASON_LENGTH:
        raise ConfigError(f"the reason has more than the limit of {MAX_REASON_LENGTH} characters")
    return Requester(await own_user_name(api), reason)


async def find_workload(api: Api, kind: Kind, name: str, namespace: str | None) -> Workload:
    key = Key(kind.name, namespace or api.login.namespace, name)
    if (item := await api.get(kind.resource, key.namespace, name)) is None:
        raise UpdaterError(f"there is no {key}")
    return kind.read(item)
