"""Watches the UpdatePolicies, and has those workloads decided again whose policy has changed."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import count
from typing import NamedTuple

from updater.config.delegation import Delegation
from updater.config.update_policy import UpdatePolicy
from updater.coordination.related import Related
from updater.daemon.schedules import Throttle
from updater.kube.api import Api
from updater.kube.informer import Informer
from updater.kube.resources import UPDATE_POLICIES, Object
from updater.kube.workload_cache import WorkloadCache
from updater.ledger.update_policy_status import Status
from updater.model.errors import CheckError
from updater.model.workload import Key
from updater.net.backoff import backoff
from updater.policy.policies import Policies
from updater.report.reporter import Reporter

_MAX_BACKOFF = 15
# An install that delegates nothing may well lack the right for good.
_RETRY_IF_UNUSED = 600
_UNLISTED = "waits because UpdatePolicies can't be read, and one may narrow its policy"


class Listed(NamedTuple):
    policy: UpdatePolicy
    status: Status


def _read(item: Object) -> Listed:
    return Listed(UpdatePolicy.read(item), Status.read(item))


class UpdatePolicies:
    def __init__(
        self,
        delegation: Delegation,
        policies: Policies,
        workloads: WorkloadCache,
        related: Related,
        reporter: Reporter,
    ) -> None:
        self._delegation, self._policies, self._workloads = delegation, policies, workloads
        self._related, self._reporter = related, reporter
        self._informers: Sequence[Informer[Listed]] = ()
        self._attempted: dict[Informer[Listed], asyncio.Event] = {}
        """Set later than the informer's own, once what it has listed is in force."""
        self.by_namespace: dict[str, dict[str, Listed]] = {}
        self.on_change: Callable[[str, Collection[Key]], None] = lambda _namespace, _keys: None
        """Gets a namespace whose UpdatePolicies have changed, and its workloads that have other owners for it."""
        self._changes = Throttle(self._apply)

    def connect(self, api: Api, namespaces: Sequence[str], seconds_between_looks: float) -> None:
        """From now on, a delegated workload is held until its namespace's UpdatePolicies are known."""
        scopes: Sequence[str | None] = [*namespaces] or [None]
        self._informers = [Informer(api, UPDATE_POLICIES, each, _read, optional=True) for each in scopes]
        for each in self._informers:
            each.seconds_between_looks = min(each.seconds_between_looks, seconds_between_looks)
            self._policies.set_unlisted(each.namespace, f"{_UNLISTED}: they have not been listed yet")
            self._attempted[each] = asyncio.Event()

    def add(self, policies: Iterable[UpdatePolicy]) -> None:
        """Those of `plan -f`."""
        for each in policies:
            self._put(None, Listed(each, Status()))
        for namespace in list(self.by_namespace):
            self._apply(namespace)

    async def load(self, namespace: str | None = None) -> bool:
        """Lists once. `namespace` is enough for a person who may list no others. False if one that matters failed."""
        for informer in self._informers:
            error = await self._load(informer)
            if error and namespace and informer.namespace is None:
                error = await self._load(
                    Informer(informer.api, UPDATE_POLICIES, namespace, _read, optional=True)
                )
            if namespace in {None, informer.namespace or namespace}:
                self._report(informer, error)
        scopes = [namespace] if namespace else [each.namespace or "" for each in self._informers]
        return not (self._policies.delegates and any(map(self._policies.why_unlisted, scopes)))

    async def until_attempted(self) -> None:
        for each in self._attempted.values() if self._policies.delegates else ():
            await each.wait()

    async def watch(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for each in self._informers:
                    tasks.create_task(self._watch(each))
        finally:
            self._changes.cancel()

    async def _watch(self, informer: Informer[Listed]) -> None:
        def on_event(old: Listed | None, new: Listed | None) -> None:
            namespace = self._put(old, new)
            if (old and old.policy) != (new and new.policy):
                self._changes.request(namespace)
            else:
                self.on_change(namespace, ())

        def on_health(error: CheckError | None) -> None:
            self._report(informer, error)
            if error and error.refused:
                # Unlike an outage, this lasts, and a CRD or a policy may have come. So the list is tried again.
                raise error

        for failures in count(1):
            if error := await self._load(informer):
                self._report(informer, error)
            self._attempted[informer].set()
            if error is None:
                with contextlib.suppress(CheckError):
                    await informer.run(on_event, on_health)
            await asyncio.sleep(
                backoff(failures, maximum=_MAX_BACKOFF) if self._policies.delegates else _RETRY_IF_UNUSED
            )

    async def _load(self, informer: Informer[Listed]) -> CheckError | None:
        """While a watch works, or merely has an outage, what was last seen stays in force."""
        scope, failure, changed = informer.namespace, None, set()
        try:
            changed = {self._put(old, new) for old, new in await informer.load()}
        except CheckError as error:
            failure = error
        for namespace in changed:
            self._apply(namespace)
        if (why := f"{_UNLISTED}: {failure}" if failure else "") != self._policies.why_unlisted(scope or ""):
            self._policies.set_unlisted(scope, why)
            for namespace in {each.namespace for each in self._workloads if scope in {None, each.namespace}}:
                self._announce(namespace, {})
        return failure

    def _report(self, informer: Informer[Listed], error: CheckError | None) -> None:
        """An install that delegates nothing needs no rights for them."""
        if self._policies.delegates:
            self._reporter.health_of(informer)(error)

    def _put(self, old: Listed | None, new: Listed | None) -> str:
        policy = next(filter(None, (new, old))).policy
        own = self.by_namespace.setdefault(policy.namespace, {})
        if new:
            own[policy.name] = new
        else:
            own.pop(policy.name, None)
        return policy.namespace

    def _apply(self, namespace: str) -> None:
        workloads = self._workloads.in_namespace(namespace) if self._policies.delegates else ()
        before = {each.key: self._policies.change_detector(each) for each in workloads}
        self._delegation.set(
            namespace, (each.policy for each in self.by_namespace.get(namespace, {}).values())
        )
        if self.by_namespace.get(namespace) == {}:
            del self.by_namespace[namespace]
        self._announce(namespace, before)

    def _announce(self, namespace: str, has_changed: dict[Key, Callable[[], bool]]) -> None:
        workloads = self._workloads.in_namespace(namespace) if self._policies.delegates else ()
        changed = [each for each in workloads if each.key not in has_changed or has_changed[each.key]()]
        # A group that loses a member has changed for the others too.
        keys = {key for each in changed for key in self._related.of(each.key)}
        for each in changed:
            self._related.note(each)
        self.on_change(namespace, keys)
