"""Says which repositories a workload may read with the updater's own login.

Whoever can edit a workload can name any repository in it, and would then see that one's tags in their Events.
"""

from dataclasses import dataclass, field

from cachetools import LRUCache

from updater.kube.cluster import Cluster
from updater.ledger.ledger import Ledger
from updater.ledger.state import WorkloadState
from updater.model.image import ImageRef
from updater.model.workload import Workload
from updater.policy.policies import Policies
from updater.policy.policy import Policy
from updater.trust.signed import signature_repositories

_MAX_WORKLOADS = 60_000
_MAX_REPOSITORIES = 50


@dataclass(frozen=True, slots=True)
class OwnLogin:
    policies: Policies
    cluster: Cluster
    ledger: Ledger
    _pulled: LRUCache[str, tuple[str, ...]] = field(default_factory=lambda: LRUCache(_MAX_WORKLOADS))
    """By UID. See `Entry.pulled_from`."""

    async def serves(self, workload: Workload, image: ImageRef) -> bool:
        name = image.full_repository
        if name in self._pulled.get(workload.uid, ()) or any(
            _names(each, image) for each in self.policies.owners(workload)
        ):
            return True
        known = self._pulled.get(workload.uid) or self.ledger.state_of(workload).entry.pulled_from
        if name not in known and name in await self.cluster.pulled_from(workload):
            known = (*self._pulled.get(workload.uid, known), name)[-_MAX_REPOSITORIES:]
        self._pulled[workload.uid] = known
        return name in known

    def store(self, state: WorkloadState) -> None:
        """So that it outlasts the pods."""
        if (known := self._pulled.get(state.workload.uid)) and known != state.entry.pulled_from:
            state.set_entry(pulled_from=known)


def _names(policy: Policy, image: ImageRef) -> bool:
    source, images = policy.source, policy.selection.images
    base = source.base_image and ImageRef(source.base_image).full_repository
    is_selected = images.names(image.repository, image.full_repository)
    signatures = signature_repositories([*source.validators, *source.image_validators])
    return is_selected or image.full_repository in {base, *signatures}
