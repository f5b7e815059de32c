"""The config schema of a policy's `source`."""

from typing import Annotated, ClassVar

from updater.config.values import Block, CaFile, Regexp, TokenFile, Url, checked_by
from updater.model.ranges import Range
from updater.net.cache import SingleFlightCache
from updater.sources.getter import VersionGetter
from updater.sources.limits import Allow
from updater.sources.named import ChannelGetter, DigestGetter, StaticGetter, read_version
from updater.sources.registry_tags import RegistryGetter, Scheme


class RegistrySource(Block):
    """The newest registry tag with the same format and variant as the running tag."""

    allow: Allow = "minor"
    range: Annotated[str, checked_by(Range.parse, type=["string", "number"])] | None = None
    pattern: Regexp | None = None
    prerelease: bool = False
    scheme: Scheme = "auto"
    allow_downgrade: bool = False


class ChannelSource(Block):
    """The version that `<url>/version` returns."""

    url: Url
    allow_downgrade: bool = False
    token_file: TokenFile | None = None
    ca_file: CaFile | None = None


class StaticSource(Block):
    """One fixed version."""

    version: Annotated[str, checked_by(read_version, type=["string", "number"])]
    allow_downgrade: bool = False


class DigestSource(Block):
    """Stay on the tag, and follow its digest."""

    allow_downgrade: bool = False


class Source(Block):
    """Where new versions come from."""

    one_of: ClassVar = ("registry", "channel", "static", "digest")

    registry: RegistrySource | None = None
    channel: ChannelSource | None = None
    static: StaticSource | None = None
    digest: DigestSource | None = None

    def build(self, cache: SingleFlightCache) -> VersionGetter:
        if tags := self.registry:
            return RegistryGetter(
                tags.allow,
                range=tags.range,
                pattern=tags.pattern,
                prerelease=tags.prerelease,
                scheme=tags.scheme,
                allow_downgrade=tags.allow_downgrade,
            )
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
