"""`VersionUpdater`: the decision for one container, for use as a library. The daemon doesn't import it."""

from collections.abc import Iterable, Sequence

from updater.decide.decision import considering_window
from updater.decide.downgrade import downgrade_gate
from updater.decide.finder import Gate, ReleaseFinder
from updater.decide.platforms import PlatformGate
from updater.maintenance.maintenance import Maintenance
from updater.maintenance.trigger import Trigger
from updater.model.image import TAG, ImageRef
from updater.model.outcomes import Outcome
from updater.model.time import Clock, system_clock
from updater.model.workload import Workload
from updater.net.cache import SingleFlightCache
from updater.policy.policy import ReleaseSource
from updater.registry.client import Registry
from updater.registry.host import HostSettings
from updater.sources.getter import VersionGetter
from updater.trust.validator import Validator


class VersionUpdater:
    """Decides, and changes nothing in the cluster. Registries are reached with the credentials of the Docker config.

    `plain_http` lists the registry hosts that have no TLS.
    """

    def __init__(
        self,
        getter: VersionGetter,
        validators: Sequence[Validator],
        triggers: Sequence[Trigger],
        base_image: str | None = None,
        *,
        plain_http: Iterable[str] = (),
        clock: Clock = system_clock,
    ) -> None:
        if base_image is not None:
            ImageRef(base_image)
        self._source = ReleaseSource(getter, tuple(validators), base_image)
        self._maintenance = Maintenance(tuple(triggers))
        self._hosts = dict.fromkeys(
            [plain_http] if isinstance(plain_http, str) else plain_http, HostSettings(plain_http=True)
        )
        self._clock = clock

    async def get_version(self, workload: Workload, current_version: str | ImageRef) -> Outcome:
        """`current_version` is the running image, or its tag alone if there is a `base_image`."""
        running = self._image(current_version)
        async with Registry(self._hosts, SingleFlightCache()) as registry:
            repositories = registry.for_workload(workload)
            gates: list[Gate] = [
                downgrade_gate(self._source, running, repositories),
                PlatformGate(workload.pod.placement, running, repositories),
            ]
            finding = await ReleaseFinder(self._source, running, repositories, gates).find()
        return considering_window(await self._maintenance.evaluate(workload, self._clock), finding.outcome)

    def _image(self, current: str | ImageRef) -> ImageRef:
        if isinstance(current, ImageRef):
            return current
        if not TAG.fullmatch(current):
            return ImageRef.parse(current)
        if self._source.base_image is None:
            raise ValueError(f"{current!r} names no repository; give a whole image, or a base_image")
        return ImageRef(self._source.base_image, current)
