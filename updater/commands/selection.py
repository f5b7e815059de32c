"""Chooses the workloads of a bulk request."""

from collections.abc import Iterator
from dataclasses import dataclass

from updater.commands.install import Install
from updater.kube.kinds import KINDS
from updater.ledger.state import WorkloadState
from updater.model.image import ImageRef
from updater.model.workload import Workload


@dataclass(frozen=True, slots=True)
class Selector:
    """Every part that is given must match. Only workloads that a policy selects are chosen."""

    namespace: str | None = None
    labels: str = ""
    policy: str | None = None
    image: ImageRef | None = None

    async def workloads(self, install: Install) -> list[Workload]:
        known = install.ledger.states(None if self.namespace is None else {self.namespace})
        states = {each.key: each for each in known if each.policies and self.policy in {None, *each.policies}}
        found = []
        for kind, namespace in sorted({key[:2] for key in states}):
            for item in await install.api.items(KINDS[kind].resource, namespace, self.labels):
                workload = KINDS[kind].read(item)
                state = states.get(workload.key)
                if state and any(map(self.matches_image, _images_of(workload, state))):
                    found.append(workload)
        return sorted(found, key=lambda each: (each.namespace, each.kind, each.name))

    def matches_image(self, text: str) -> bool:
        """Without a tag and a digest, the selector's image stands for its whole repository."""
        if (wanted := self.image) is None:
            return True
        try:
            image = ImageRef.parse(text)
        except ValueError:
            return False
        is_version = (
            image.digest == wanted.digest if wanted.digest else wanted.tag in {None, image.effective_tag}
        )
        return image.full_repository == wanted.full_repository and is_version


def _images_of(workload: Workload, state: WorkloadState) -> Iterator[str]:
    """What it runs, and what it waits for."""
    yield from (each.image for each in workload.containers)
    yield from (each.image for each in state.entry.offered.values() if each.image)
    yield from (each.image for each in (state.rollout.changes.values() if state.rollout else ()))
