"""The `channel` and `static` sources, which name one version."""

import re
from pathlib import Path

from updater.model.errors import CheckError
from updater.model.image import TAG, ImageRef
from updater.model.outcomes import Held
from updater.model.text import excerpt
from updater.net.answers import SharedAnswers
from updater.net.endpoint import Endpoint
from updater.registry.repository import Repositories
from updater.sources.getter import Offer
from updater.sources.version import Version, parse_version


def read_version(text: str) -> Version:
    spelt = text.replace("+", "_")
    if re.match(r"[vV]?\d", spelt) and TAG.fullmatch(spelt) and (version := parse_version(spelt)):
        return version
    raise ValueError(f"{excerpt(text, 40)!r} is not a version, such as 1.4.2")


class StaticGetter:
    def __init__(self, version: str, *, allow_downgrade: bool = False) -> None:
        read_version(version)
        self._version = version
        self._allow_downgrade = allow_downgrade

    async def offer(self, current: ImageRef, repositories: Repositories) -> Offer | Held:  # noqa: ARG002 - the protocol's
        return _offer(self._version, current, "the config", allow_downgrade=self._allow_downgrade)


class ChannelGetter:
    """`ca` is PEM text."""

    def __init__(
        self,
        url: str,
        *,
        allow_downgrade: bool = False,
        token_file: str | Path | None = None,
        ca: str | None = None,
        _answers: SharedAnswers | None = None,
    ) -> None:
        self._endpoint = Endpoint(url, "version", token_file, ca, _answers or SharedAnswers(max_age=0))
        self._allow_downgrade = allow_downgrade

    async def offer(self, current: ImageRef, repositories: Repositories) -> Offer | Held:  # noqa: ARG002 - the protocol's
        answer = await self._endpoint.read()
        if answer.lower() == "none":
            return Offer(note="the channel offers no version")
        try:
            return _offer(answer, current, "the channel", allow_downgrade=self._allow_downgrade)
        except ValueError:
            # Not quoted: a debugging page can echo our token.
            raise CheckError(f"{self._endpoint} answered with neither a version nor `none`") from None


def _offer(text: str, current: ImageRef, who: str, *, allow_downgrade: bool) -> Offer | Held:
    named, running = read_version(text), parse_version(current.tag or "")
    spelt = text.replace("+", "_")
    bare = spelt.removeprefix(named.prefix)
    if running is None:
        # With no running version to copy the style of, either spelling may be the one that exists.
        return Offer((spelt, bare if named.prefix else f"v{bare}"))
    tag = running.prefix + bare + ("" if named.variant == running.variant else running.variant)
    if all(counter.value < 0 for counter in named.counters):
        running = running._replace(counters=named.counters)
    if named.rank == running.rank:
        return Offer(note=f"{who} names {text}")
    if named.rank < running.rank and not allow_downgrade:
        reason = f"{who} names {text}, which is older than {current.tag}, and allowDowngrade is off"
        return Held(reason, current.tag, tag, hold="downgrade")
    return Offer((tag,))
