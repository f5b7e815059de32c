"""Makes a quiet poll cost a pass for each group of alike workloads, not for each workload.

Workloads that run the same images under the same policies and credentials, and have nothing to do, get the same
answers. So one of them goes first, and the others follow only if its pass ends differently than before.
"""

from collections.abc import Hashable, Iterable

from updater.model.workload import Key


class Scouts:
    def __init__(self) -> None:
        self._likeness: dict[Key, Hashable] = {}
        self._sent: dict[Key, tuple[Hashable, list[Key]]] = {}

    def choose(self, keys: Iterable[Key]) -> list[Key]:
        """Those of a poll's keys that need a pass of their own."""
        chosen, behind = [], dict[Hashable, list[Key]]()
        self._sent = {}
        for key in keys:
            likeness = self._likeness.get(key)
            if likeness in behind:
                behind[likeness].append(key)
                continue
            chosen.append(key)
            if likeness is not None:
                behind[likeness] = []
                self._sent[key] = (likeness, behind[likeness])
        return chosen

    def returned(self, key: Key, likeness: Hashable) -> list[Key]:
        """Takes the end of any pass, and gives the keys that now need one too."""
        if likeness is None:
            self._likeness.pop(key, None)
        else:
            self._likeness[key] = likeness
        if key in self._sent and self._sent[key][0] != likeness:
            return self._sent.pop(key)[1]
        return []

    def forget(self) -> None:
        self._likeness = {}
