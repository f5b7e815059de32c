"""What the readers of Applications and HelmReleases have in common."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cachetools import LRUCache

from updater.kube.kinds import KINDS
from updater.manifests.checkouts import Checkouts
from updater.manifests.files import Files
from updater.manifests.remote import same_remote
from updater.manifests.worker import in_worker
from updater.model.chart import ChartSource, as_tag, is_exact, parse_chart_version
from updater.model.kinds import ARGO_ROLLOUT
from updater.model.text import excerpt
from updater.model.workload import Container

JUDGED_KINDS = frozenset({*KINDS, ARGO_ROLLOUT})
"""The workloads of a chart. Every install may read these."""

_MAX_REMEMBERED = 5000


class FoundChart(NamedTuple):
    source: ChartSource
    deployed: str
    """The version that the deployer has last applied, or begun to."""
    deployed_digest: str = ""
    alias: str = ""

    @property
    def image(self) -> str:
        address = self.source.address
        tag = f":{as_tag(self.deployed)}" if parse_chart_version(self.deployed) else ""
        return (address.reference or address.name.lower()) + tag + f"@{self.deployed_digest}".rstrip("@")

    @property
    def why_skipped(self) -> str:
        source = self.source
        if source.skip:
            return source.skip
        if not source.address.reference:
            return "its repository is no HTTP or OCI address; give its URL, without a login in it"
        if not is_exact(source.version or (self.deployed if source.digest else "")):
            what = f"the range or moving tag {excerpt(source.version)}" if source.version else "not set"
            return f"its version is {what}, so its deployer chooses one; set an exact version, such as 1.2.3"
        return ""


def by_name(charts: Sequence[FoundChart]) -> tuple[tuple[Container, ...], dict[str, ChartSource]]:
    """Each chart stands in place of a container."""
    containers, sources, seen = [], {}, Counter[str]()
    counts = Counter(each.source.address.name for each in charts)
    for each in charts:
        name = excerpt(each.source.address.name, 100)
        name += f"#{excerpt(each.alias, 100)}" if each.alias and counts[each.source.address.name] > 1 else ""
        seen[name] += 1
        name += f"#{seen[name]}" if seen[name] > 1 else ""
        containers.append(Container(name, each.image))
        sources[name] = replace(each.source, skip=each.why_skipped)
    return tuple(containers), sources


@dataclass(frozen=True, slots=True)
class ChartsInGit:
    """Only in the config's repositories. A commit is read once, so a rollout is followed while Git is down."""

    checkouts: Checkouts
    urls: Sequence[str]
    _known: LRUCache[Hashable, list[FoundChart]] = field(default_factory=lambda: LRUCache(_MAX_REMEMBERED))

    async def at(
        self,
        branch: tuple[str, str],
        commit: str,
        key: Hashable,
        find: Callable[[Files], Iterable[tuple[str, ChartSource]]],
    ) -> list[FoundChart]:
        """`key` is all that `find` depends on."""
        if not commit or not any(same_remote(each, branch[0]) for each in self.urls):
            return []
        if (found := self._known.get((branch, commit, key))) is None:
            checkout = await self.checkouts.read(branch[0], commit)
            found = self._known[branch, commit, key] = [
                FoundChart(replace(each, branch=branch), each.version, alias=alias)
                for alias, each in await in_worker(lambda: list(find(Files(checkout))))
            ]
        return found
