"""An index of which UpdatePolicies know each digest, so that a parent's wave needn't ask a thousand."""

from collections import Counter
from collections.abc import Collection, Mapping
from datetime import datetime

from updater.model.policy_ids import namespace_of


class TeamReleases:
    def __init__(self) -> None:
        self._policies: dict[str, dict[str, list[str]]] = {}
        self._digests: dict[str, Counter[str]] = {}
        self._seen: dict[str, datetime] = {}

    @property
    def policies(self) -> set[str]:
        return {policy for each in self._policies.values() for own in each.values() for policy in own}

    def knowing(self, digest: str) -> Mapping[str, Collection[str]]:
        """Their ids, by namespace."""
        return self._policies.get(digest, {})

    def digests_in(self, repository: str) -> Collection[str]:
        return self._digests.get(repository, ())

    def first_seen(self, digest: str) -> datetime | None:
        """By any of them."""
        return self._seen.get(digest)

    def add(self, policy: str, repository: str, digest: str, seen: datetime) -> None:
        self._policies.setdefault(digest, {}).setdefault(namespace_of(policy), []).append(policy)
        self._digests.setdefault(repository, Counter())[digest] += 1
        self._seen[digest] = min(seen, self._seen.get(digest, seen))

    def remove(self, policy: str, repository: str, digest: str) -> None:
        by_namespace, namespace = self._policies[digest], namespace_of(policy)
        by_namespace[namespace].remove(policy)
        if not by_namespace[namespace]:
            del by_namespace[namespace]
        if not by_namespace:
            del self._policies[digest], self._seen[digest]
        self._digests[repository] -= Counter([digest])
        if not self._digests[repository]:
            del self._digests[repository]
