"""What is stored on an UpdatePolicy, as its `status`. No decision reads it."""

from typing import NamedTuple, Self

from updater.kube.pods import condition
from updater.kube.resources import Object


class Status(NamedTuple):
    generation: int = 0
    reason: str = ""
    message: str = ""
    workloads: int = 0
    waiting: int = 0
    problems: int = 0
    next_window: str = ""
    install: str = ""
    since: str = ""

    @classmethod
    def read(cls, item: Object) -> Self:
        status = item.get("status") or {}
        ready = condition(item, "Ready")
        counts = (status.get(name, 0) for name in ("workloads", "waiting", "problems"))
        return cls._make(
            [
                status.get("observedGeneration", 0),
                ready.get("reason", ""),
                ready.get("message", ""),
                *counts,
                status.get("nextWindow", ""),
                status.get("install", ""),
                ready.get("lastTransitionTime", ""),
            ]
        )

    @property
    def is_ready(self) -> bool:
        return self.reason == "Accepted"

    def as_patch(self) -> Object:
        ready = {
            "type": "Ready",
            "status": str(self.is_ready),
            "reason": self.reason,
            "message": self.message,
            "observedGeneration": self.generation,
            "lastTransitionTime": self.since,
        }
        return {
            "observedGeneration": self.generation,
            "conditions": [ready],
            "workloads": self.workloads,
            "waiting": self.waiting,
            "problems": self.problems,
            "nextWindow": self.next_window or None,
            "install": self.install,
        }
