"""Chooses the Service whose selector and ports an alias copies. No I/O."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from updater.kube.resources import Object
from updater.model.labels import LabelSelector
from updater.model.workload import PREFIX, Key

ALIAS_LABEL = PREFIX + "alias"
FOLLOWS = PREFIX + "follows"
TIE_ORDER = PREFIX + "tie-order"

_PORT_FIELDS = ("name", "port", "targetPort", "protocol", "appProtocol")


@dataclass(frozen=True, slots=True)
class Alias:
    namespace: str
    name: str
    follow: LabelSelector

    @property
    def key(self) -> Key:
        return Key("Service", self.namespace, self.name)


@dataclass(frozen=True, slots=True, kw_only=True)
class Service:
    name: str
    uid: str
    created: str
    version: str
    labels: Mapping[str, str]
    follows: str
    tie_order: list[str]
    selector: Mapping[str, str]
    ports: list[Object]
    deleting: bool

    @classmethod
    def read(cls, item: Object) -> Self:
        metadata, spec = item["metadata"], item["spec"]
        annotations = metadata.get("annotations") or {}
        ports = spec.get("ports") or ()
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            created=metadata["creationTimestamp"],
            version=metadata["resourceVersion"],
            labels=metadata.get("labels") or {},
            follows=annotations.get(FOLLOWS, ""),
            tie_order=annotations.get(TIE_ORDER, "").split(),
            selector=spec.get("selector") or {},
            ports=[{key: each[key] for key in _PORT_FIELDS if key in each} for each in ports],
            deleting="deletionTimestamp" in metadata,
        )


def ready_service_uid(endpoint_slice: Object) -> str | None:
    """The UID of the Service that owns an EndpointSlice, or None if the slice has no ready pod."""
    owners = endpoint_slice["metadata"].get("ownerReferences") or ()
    # `ready` is always true under publishNotReadyAddresses; `serving` is the pod's own state.
    states = [each.get("conditions") or {} for each in endpoint_slice.get("endpoints") or ()]
    serves = any(each.get("serving", each.get("ready")) and not each.get("terminating") for each in states)
    return next((each["uid"] for each in owners if serves and each["kind"] == "Service"), None)


def matching_services(alias: Alias, existing: Service | None, services: Iterable[Service]) -> list[Service]:
    """The Services that match the alias's label selector, oldest first."""
    known = existing.tie_order if existing else []

    def age(service: Service) -> tuple[object, ...]:
        position = known.index(service.uid) if service.uid in known else len(known)
        return service.created, position, len(service.version), service.version

    usable = (each for each in services if each.selector and each.ports and not each.deleting)
    followed = (each for each in usable if alias.follow.matches(each.labels))
    return sorted((each for each in followed if ALIAS_LABEL not in each.labels), key=age)


def tie_order(matching: list[Service]) -> list[str]:
    """The UIDs, in order, of the Services that share a creation second with another.

    resourceVersion breaks such ties but changes on every edit, so the alias stores the order in an
    annotation.
    """
    per_second = Counter(each.created for each in matching)
    return [each.uid for each in matching if per_second[each.created] > 1]


def choose(existing: Service | None, matching: list[Service], ready: Collection[str]) -> Service | None:
    """The newest Service that has a ready pod or is the alias's current target.

    The current target needs no ready pod, so that a brief outage doesn't send traffic back to an old release.
    """
    current = existing.follows if existing else ""
    return next((each for each in reversed(matching) if each.uid in ready or each.uid in current), None)
