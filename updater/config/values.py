"""The value types used in the config, each with its parser and its JSON Schema."""

import contextlib
import functools
import re
import ssl
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar, cast
from zoneinfo import available_timezones

from annotated_types import GroupedMetadata
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel
from yarl import URL

from updater.model.image import HOST, ImageRef
from updater.model.labels import LabelSelector
from updater.model.patterns import Pattern
from updater.model.text import suggestion
from updater.model.time import DURATION, parse_duration
from updater.net.tls import client_context

T = TypeVar("T")


@dataclass(slots=True)
class Files:
    """Reads the files that a config names, and keeps what it read, so that a change can be noticed."""

    directory: Path
    seen: dict[Path, bytes | None] = field(default_factory=dict)

    def read(self, name: str) -> str:
        return self.read_bytes(name).decode("utf-8-sig", "replace")

    def read_bytes(self, name: str) -> bytes:
        if "\n" in name or "-----BEGIN" in name:
            raise ValueError("takes a file's name, not its content")
        path = self.directory / name
        self.seen[path] = None
        try:
            content = self.seen[path] = path.read_bytes()
        except OSError as error:
            raise ValueError(f"can't read {path}: {error.strerror}") from None
        return content

    def have_changed(self) -> bool:
        """Compares contents, not times, since the kubelet updates a mounted file by swapping a symlink."""
        current = Files(self.directory)
        for path in self.seen:
            with contextlib.suppress(ValueError):
                current.read_bytes(str(path))
        return current.seen != self.seen


@dataclass(frozen=True, slots=True)
class Team:
    """Takes the place of `Files` when an UpdatePolicy is read."""

    namespace: str


class Block(BaseModel):
    """A field's docstring is its description in editors, in `kubectl explain` and in docs/reference.md."""

    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True, use_attribute_docstrings=True
    )
    config_only: ClassVar[tuple[str, ...]] = ()
    """The keys that an UpdatePolicy can't have."""
    one_of: ClassVar[tuple[str, ...]] = ()
    """Exactly one of these keys must be given."""

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: Any) -> Any:
        """`always` and `always:` both mean `always: {}`."""
        if isinstance(data, str) and cls.one_of:
            keys = [to_camel(name) for name in cls.one_of]
            if data not in keys:
                raise ValueError(f"needs one of the keys {', '.join(keys)}{suggestion(data, keys)}")
            data = {data: None}
        if isinstance(data, dict):
            return {key: {} if value is None else value for key, value in data.items()}
        return data

    @model_validator(mode="before")
    @classmethod
    def _within_a_teams_rights(cls, data: Any, info: ValidationInfo) -> Any:
        is_a_teams = isinstance(info.context, Team) and isinstance(data, dict)
        if is_a_teams and (keys := [each for each in cls.config_only if each in data]):
            raise ValueError(f"only the administrator's config can set {' and '.join(keys)}")
        return data

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        given = [to_camel(name) for name in self.one_of if getattr(self, name) is not None]
        if self.one_of and len(given) != 1:
            found = f", not {' and '.join(given)}" if given else ""
            raise ValueError(f"give exactly one of {', '.join(map(to_camel, self.one_of))}{found}")
        return self


def read_with(reader: Callable[[str], Any], **schema: Any) -> Any:
    """Annotates a field whose string is parsed by `reader`."""

    def read(value: Any) -> Any:
        if not value or not isinstance(value, str):
            raise ValueError("needs a single value" if value else "is empty; give a value, or remove the key")
        return reader(value)

    return _Annotations(PlainValidator(read), WithJsonSchema(schema or {"type": "string"}))


def checked_by(reader: Callable[[str], object], **schema: Any) -> Any:
    """Annotates a field whose string is validated by `reader` and kept unchanged."""

    def check(text: str) -> str:
        reader(text)
        return text

    return read_with(check, **schema)


class _Annotations(GroupedMetadata):
    def __init__(self, *each: object) -> None:
        self._each = each

    def __iter__(self) -> Iterator[object]:
        return iter(self._each)


class _OneOrMany:
    def __get_pydantic_json_schema__(self, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        many = handler(core_schema)
        return {"anyOf": [many, many["items"]]}


def _as_list(value: Any) -> Any:
    if not value:
        raise ValueError("is empty; give at least one, or remove the key")
    return value if isinstance(value, list) else [value]


def _as_list_or_empty(value: Any) -> Any:
    return _as_list(value) if value else []


def matching(pattern: str, what: str) -> Any:
    def check(text: str) -> None:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {what}")

    return checked_by(check, type="string", pattern=f"^({pattern})$")


def _at_least_a_second(duration: timedelta) -> timedelta:
    if duration < timedelta(seconds=1):
        raise ValueError("must be at least 1s")
    return duration


@functools.cache
def _zones() -> dict[str, str]:
    """Listing them opens hundreds of files."""
    return {each.lower(): each for each in available_timezones()}


def _zone(name: str) -> str:
    if name == "UTC":
        return name
    zones = _zones()
    if name.lower() in zones:
        return zones[name.lower()]
    city = name.rpartition("/")[2].lower().replace(" ", "_")
    by_city = [f"; did you mean {zones[each]!r}?" for each in sorted(zones) if each.endswith(f"/{city}")]
    hint = by_city[0] if by_city else suggestion(name, zones.values()) or ", such as Europe/Berlin"
    raise ValueError(f"{name!r} is not a known time zone{hint}")


def _url(text: str) -> None:
    """Validates an HTTP URL. The error doesn't quote the URL, since it may contain a token."""
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in {"http", "https"} or not url.host:
        raise ValueError("is not a URL that starts with https:// or http://")


def _repository(text: str) -> None:
    image = ImageRef.parse(text)
    if image.tag or image.digest:
        raise ValueError(f"takes a repository without a tag or a digest: {image.repository}")


def _host(text: str) -> None:
    if not HOST.fullmatch(text):
        raise ValueError(
            "is not a host with an optional port, such as registry.example.com:5000; it takes no scheme or path"
        )


def _selector_text(value: Any) -> Any:
    if value and isinstance(value, dict) and all(isinstance(each, str) for each in value.values()):
        return ",".join(f"{key}={each}" for key, each in value.items())
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return ",".join(value)
    return value


def files_in(info: ValidationInfo) -> Files:
    if isinstance(info.context, Team):
        raise ValueError("only the administrator's config can name a file")  # noqa: TRY004 - as pydantic wants it
    return cast("Files", info.context)


def _existing_file(name: str, info: ValidationInfo) -> str:
    files_in(info).read(name)
    return str(files_in(info).directory / name)


def _token_file(name: str, info: ValidationInfo) -> str:
    """Resolves a token file's path. The error doesn't quote the name, in case it is the token itself."""
    try:
        return _existing_file(name, info)
    except ValueError:
        directory = files_in(info).directory
        raise ValueError(f"names no readable file; a relative path starts at {directory}") from None


def _certificates(name: str, info: ValidationInfo) -> str:
    pem = files_in(info).read(name)
    try:
        client_context(pem or "empty")
    except (ssl.SSLError, ValueError):
        raise ValueError(f"{name} holds no PEM certificate") from None
    return pem


OneOrMore = Annotated[list[T], BeforeValidator(_as_list), _OneOrMany()]
"""One value or several, but not none."""
ZeroOrMore = Annotated[list[T], BeforeValidator(_as_list_or_empty), _OneOrMany()]

Text = Annotated[str, Field(min_length=1)]
Duration = Annotated[
    timedelta,
    read_with(
        parse_duration,
        type=["string", "integer"],
        pattern=DURATION,
        minimum=0,
        maximum=0,
        examples=["90s", "7d"],
    ),
]
Period = Annotated[Duration, AfterValidator(_at_least_a_second)]
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
Name = Annotated[str, matching(_DNS_LABEL, "a name of up to 63 lower-case letters, digits and dashes")]
EntryName = Annotated[
    str, matching(r"[A-Za-z0-9][-.\w]{0,62}", "a name of up to 63 letters, digits, dots and dashes")
]
"""The name of a policy or of a Git repository."""
Zone = Annotated[str, read_with(_zone), Field(description="Such as Europe/Berlin. The default is UTC.")]
Url = Annotated[str, checked_by(_url)]
Regexp = Annotated[str, checked_by(Pattern)]
RepositoryName = Annotated[str, checked_by(_repository)]
Host = Annotated[str, checked_by(_host)]
Selector = Annotated[
    LabelSelector,
    read_with(LabelSelector.parse, type=["string", "object", "array"]),
    BeforeValidator(_selector_text),
]
File = Annotated[Text, AfterValidator(_existing_file)]
"""The name of an existing file, resolved against the config's directory."""
TokenFile = Annotated[Text, AfterValidator(_token_file)]
CaFile = Annotated[Text, AfterValidator(_certificates)]
"""The name of a CA file, replaced by the file's PEM text."""
BearerTokenFile = Annotated[TokenFile | None, Field(description="A bearer token, read for each request.")]
ExtraCaFile = Annotated[CaFile | None, Field(description="PEM certificates to trust, beside the system's.")]
