"""The config schema of a policy's `source`."""

import asyncio
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator
from pydantic.alias_generators import to_camel

from updater.config.values import BearerTokenFile, Block, ExtraCaFile, Regexp, Team, Url, checked_by
from updater.model.patterns import check_size
from updater.model.ranges import Range
from updater.net.cache import SingleFlightCache
from updater.sources.getter import VersionGetter
from updater.sources.limits import Allow
from updater.sources.named import ChannelGetter, DigestGetter, StaticGetter, read_version
from updater.sources.registry_tags import RegistryGetter, Scheme

_MAX_TEAM_PATTERN = 1000

AllowDowngrade = Annotated[
    bool, Field(description="Also take a release that is older than the one that runs.")
]


class RegistrySource(Block):
    """The newest registry tag with the same format and variant as the running tag."""

    allow: Allow = "minor"
    """The largest step from the running version. The default is minor."""
    range: Annotated[str, checked_by(Range.parse, type=["string", "number"])] | None = None
    """Only versions in this range, such as ~1.4."""
    pattern: Regexp | None = None
    """Only tags that this regular expression matches whole. Its groups, if it has any, order them."""
    prerelease: bool = False
    """Also take versions such as 1.5.0-rc.1."""
    scheme: Scheme = "auto"
    """auto follows the running tag's form, semver is strict, and newest goes by build date. The default is auto."""
    allow_downgrade: AllowDowngrade = False

    @field_validator("pattern", mode="before")
    @classmethod
    def _compiles_quickly(cls, text: Any, info: ValidationInfo) -> Any:
        if isinstance(info.context, Team) and isinstance(text, str):
            check_size(text, _MAX_TEAM_PATTERN)
        return text

    @model_validator(mode="after")
    def _suits_its_scheme(self) -> Self:
        if self.scheme != "newest":
            return self
        if not self.pattern:
            raise ValueError(
                "scheme: newest needs a pattern, such as 'main-[0-9a-f]{7}', or it would take any branch's build"
            )
        if others := sorted(map(to_camel, self.model_fields_set - {"scheme", "pattern"})):
            raise ValueError(
                f"scheme: newest goes by the build date alone, and takes no {' or '.join(others)}"
            )
        return self


class ChannelSource(Block):
    """The version that `<url>/version` returns."""

    url: Url
    """The release server."""
    allow_downgrade: AllowDowngrade = False
    token_file: BearerTokenFile = None
    ca_file: ExtraCaFile = None


class StaticSource(Block):
    """One fixed version."""

    version: Annotated[str, checked_by(read_version, type=["string", "number"])]
    """Such as 1.4.2."""
    allow_downgrade: AllowDowngrade = False


class DigestSource(Block):
    """Stay on the tag, and follow its digest."""

    allow_downgrade: AllowDowngrade = False


class Source(Block):
    """Where new versions come from."""

    one_of: ClassVar = ("registry", "channel", "static", "digest")
    config_only: ClassVar = ("channel",)

    registry: RegistrySource | None = None
    channel: ChannelSource | None = None
    static: StaticSource | None = None
    digest: DigestSource | None = None

    def build(
        self, cache: SingleFlightCache, team_turn: asyncio.Lock | None = None, *, for_charts: bool = False
    ) -> VersionGetter:
        if tags := self.registry:
            getter = RegistryGetter(
                tags.allow,
                range=tags.range,
                pattern=tags.pattern,
                prerelease=tags.prerelease,
                scheme=tags.scheme,
                allow_downgrade=tags.allow_downgrade,
                _team_turn=team_turn,
            )
            return getter.for_charts() if for_charts else getter
        if channel := self.channel:
            return ChannelGetter(
                channel.url,
                allow_downgrade=channel.allow_downgrade,
                token_file=channel.token_file,
                ca=channel.ca_file,
                _cache=cache,
            )
        if static := self.static:
            return StaticGetter(static.version, allow_downgrade=static.allow_downgrade)
        return DigestGetter(allow_downgrade=bool(self.digest and self.digest.allow_downgrade))
