"""Fetches a release's chart, or a dependency of it."""

from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from updater.manifests.remote import without_credentials
from updater.manifests.render.archive import read_archive
from updater.manifests.render.spec import Chart, RenderError
from updater.manifests.worker import in_worker
from updater.model.chart import ChartAddress
from updater.model.errors import CheckError
from updater.model.image import TAG
from updater.net.cache import SingleFlightCache
from updater.registry.charts import ChartRepository
from updater.registry.errors import UnreadableError

# A range may name another version by then.
_KEEP_SECONDS = 600


class Archive(NamedTuple):
    content: bytes
    files: Mapping[str, bytes]
    """See `read_archive`."""


class Charts:
    def __init__(self, open_public: Callable[[ChartAddress], Awaitable[ChartRepository]]) -> None:
        self._open_public = open_public
        self._recent = SingleFlightCache(max_age=_KEEP_SECONDS)

    async def archive(self, chart: Chart) -> Archive:
        """Raises CheckError for a chart that is `opened`, and RenderError for any other."""
        try:
            return await self._recent.get(chart, lambda: self._fetch(chart), _size)
        except CheckError as error:
            if chart.opened:
                raise
            name = without_credentials(chart.name, 100)
            raise RenderError(f"chart {name} can't be fetched: {error}") from None

    async def _fetch(self, chart: Chart) -> Archive:
        repository = chart.opened or await self._open_public(chart.address)
        # An OCIRepository may follow a tag that is no version, such as `latest`.
        tag = chart.version if chart.digest else await repository.best_match(chart.version) or chart.version
        if not (digest := chart.digest or (TAG.fullmatch(tag) and await repository.resolve(tag))):
            raise UnreadableError(
                f"{repository.name} has no version {without_credentials(chart.version, 100)}"
            )
        content = await repository.archive(tag, digest)
        return Archive(content, await in_worker(read_archive, content, f"{repository.name} {tag}".strip()))


def _size(archive: Archive) -> int:
    return len(archive.content) + sum(map(len, archive.files.values()))
