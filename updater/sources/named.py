"""The `channel`, `static` and `digest` sources, which name one version."""

import re
from pathlib import Path

from updater.model.errors import CheckError
from updater.model.image import TAG, ImageRef
from updater.model.outcomes import Held, Skipped
from updater.model.text import excerpt
from updater.net.cache import SingleFlightCache
from updater.net.endpoint import Endpoint
from updater.registry.repository import Repositories
from updater.sources.getter import Offer
from updater.sources.version import COMMIT, Version, parse_version

_NUMBER = re.compile(r"\d+")
_WORD = re.compile(r"-?[^-]+")
_METADATA = re.compile(r"^_[^-]*")


def read_version(text: str) -> Version:
    as_tag = text.replace("+", "_")
    if re.match(r"[vV]?\d", as_tag) and TAG.fullmatch(as_tag) and (version := parse_version(as_tag)):
        return version
    raise ValueError(f"{excerpt(text, 40)!r} is not a version, such as 1.4.2")


class StaticGetter:
    def __init__(self, version: str, *, allow_downgrade: bool = False) -> None:
        read_version(version)
        self._version = version
        self.allow_downgrade = allow_downgrade

    async def offer(self, current: ImageRef, repositories: Repositories) -> Offer | Held:  # noqa: ARG002 - the protocol's
        return _offer(self._version, current, "the config", allow_downgrade=self.allow_downgrade)


class ChannelGetter:
    """Reads the target version from `<url>/version`. `ca` is PEM text."""

    def __init__(
        self,
        url: str,
        *,
        allow_downgrade: bool = False,
        token_file: str | Path | None = None,
        ca: str | None = None,
        _cache: SingleFlightCache | None = None,
    ) -> None:
        self._endpoint = Endpoint(url, "version", token_file, ca, _cache or SingleFlightCache(max_age=0))
        self.allow_downgrade = allow_downgrade

    async def offer(self, current: ImageRef, repositories: Repositories) -> Offer | Held:  # noqa: ARG002 - the protocol's
        answer = await self._endpoint.read()
        if answer.lower() == "none":
            return Offer(note="the channel offers no version")
        try:
            return _offer(answer, current, "the channel", allow_downgrade=self.allow_downgrade)
        except ValueError:
            # The response is not quoted, since a debug page could echo our token.
            raise CheckError(f"{self._endpoint} answered with neither a version nor `none`") from None


def _offer(text: str, current: ImageRef, source_name: str, *, allow_downgrade: bool) -> Offer | Held:
    named, running = read_version(text), parse_version(current.tag or "")
    as_tag = text.replace("+", "_")
    bare = as_tag.removeprefix(named.prefix)
    if running is None:
        # There is no running version to copy the style from, so try both with and without `v`.
        return Offer((as_tag, bare if named.prefix else f"v{bare}"))
    tags = tuple(running.prefix + bare + suffix for suffix in _suffixes(running, named))
    if all(counter.value < 0 for counter in named.counters):
        running = running._replace(counters=named.counters)
    new, old = [named.rank], [running.rank]
    names_a_variant = bool(named.variant) and current.tag not in tags
    if names_a_variant:
        # Order by the variant's numbers too, so that -gke.2 comes after -gke.1 of the same version.
        new, old = [*new, _numbers(tags[0])], [*old, _numbers(current.tag or "")]
    if new == old and not (names_a_variant and COMMIT.search(named.variant)):
        return Offer(note=f"{source_name} names {text}")
    if new < old and not allow_downgrade:
        reason = f"{source_name} names {text}, which is older than {current.tag}, and allowDowngrade is off"
        return Held(reason, current.tag, tags[0], hold="downgrade")
    return Offer(tags)


def _suffixes(running: Version, named: Version) -> list[str]:
    """The tag suffixes to try: the running variant, minus the parts that the named version already has."""
    named_words = {_NUMBER.sub("0", word) for word in _WORD.findall(named.variant)}
    words = _WORD.findall(_METADATA.sub("", running.variant) if named.variant[:1] == "_" else running.variant)
    variant = "".join(
        word for word in words if _NUMBER.sub("0", word) not in named_words and not COMMIT.search(word)
    )
    # The 17 of `-temurin-17` or `-jdk_17` and the 22 of `-22-trixie` may name a runtime, so try with them first.
    before, after = (
        f"{ours.style}{ours.value}" if variant and ours.style in styles and not theirs.style else ""
        for ours, theirs, styles in zip(running.counters, named.counters, ({"-"}, {"-", "_"}), strict=True)
    )
    return list(dict.fromkeys([before + variant + after, variant]))


def _numbers(tag: str) -> tuple[int, ...]:
    """Leaves out the digits of a commit, which have no order."""
    return tuple(map(int, _NUMBER.findall(COMMIT.sub("", tag))))


class DigestGetter:
    def __init__(self, *, allow_downgrade: bool = False) -> None:
        self.allow_downgrade = allow_downgrade

    async def offer(self, current: ImageRef, repositories: Repositories) -> Offer | Skipped:  # noqa: ARG002 - the protocol's
        tag = current.effective_tag
        return Offer((tag,)) if tag else Skipped("the image is a digest alone, so there is no tag to follow")
