"""Keeps Kubernetes workloads on current, signed images, inside maintenance windows.

`__all__` is the public API. Its names load when first used, so that commands start fast.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from updater.kube.cluster import Cluster
    from updater.library import VersionUpdater
    from updater.maintenance.schedule import ScheduleTrigger
    from updater.maintenance.trigger import AlwaysTrigger, CriticalTrigger, Trigger, UnhealthyTrigger
    from updater.maintenance.window import CronTrigger, WindowTrigger
    from updater.model.errors import CheckError
    from updater.model.image import ImageRef
    from updater.model.outcomes import (
        CheckFailed,
        Held,
        ImageNotTrusted,
        MaintenanceNotTriggered,
        NoNewVersion,
        Outcome,
        Skipped,
        Updated,
    )
    from updater.model.workload import Workload
    from updater.sources.getter import Offer, VersionGetter
    from updater.sources.named import ChannelGetter, DigestGetter, StaticGetter
    from updater.sources.registry_tags import RegistryGetter
    from updater.trust.cosign_key import CosignValidator
    from updater.trust.keyless import KeylessValidator
    from updater.trust.validator import UnsignedValidator, Validator, Verdict

_HOMES = {
    "kube.cluster": "Cluster",
    "maintenance.schedule": "ScheduleTrigger",
    "maintenance.trigger": "AlwaysTrigger CriticalTrigger Trigger UnhealthyTrigger",
    "maintenance.window": "CronTrigger WindowTrigger",
    "model.errors": "CheckError",
    "model.image": "ImageRef",
    "model.outcomes": "CheckFailed Held ImageNotTrusted MaintenanceNotTriggered NoNewVersion Outcome Skipped Updated",
    "model.workload": "Workload",
    "library": "VersionUpdater",
    "sources.getter": "Offer VersionGetter",
    "sources.named": "ChannelGetter DigestGetter StaticGetter",
    "sources.registry_tags": "RegistryGetter",
    "trust.cosign_key": "CosignValidator",
    "trust.keyless": "KeylessValidator",
    "trust.validator": "UnsignedValidator Validator Verdict",
}

__all__ = [
    "AlwaysTrigger",
    "ChannelGetter",
    "CheckError",
    "CheckFailed",
    "Cluster",
    "CosignValidator",
    "CriticalTrigger",
    "CronTrigger",
    "DigestGetter",
    "Held",
    "ImageNotTrusted",
    "ImageRef",
    "KeylessValidator",
    "MaintenanceNotTriggered",
    "NoNewVersion",
    "Offer",
    "Outcome",
    "RegistryGetter",
    "ScheduleTrigger",
    "Skipped",
    "StaticGetter",
    "Trigger",
    "UnhealthyTrigger",
    "UnsignedValidator",
    "Updated",
    "Validator",
    "Verdict",
    "VersionGetter",
    "VersionUpdater",
    "WindowTrigger",
    "Workload",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
