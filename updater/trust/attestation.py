"""What a validator requires of a signed in-toto statement: its type, fields of its predicate, and its age."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from fnmatch import fnmatchcase

from updater.model.text import excerpt, suggestion
from updater.model.time import YEARS, Clock, format_duration, parse_instant, system_clock
from updater.trust.claims import SIGNATURE_TYPE, RefusedError, Statement

# The names that `cosign attest --type` takes.
_SHORT_NAMES = {
    "custom": "https://cosign.sigstore.dev/attestation/v1",
    "cyclonedx": "https://cyclonedx.org/bom",
    "link": "https://in-toto.io/Link/v1",
    "openvex": "https://openvex.dev/ns",
    "slsaprovenance": "https://slsa.dev/provenance/v0.2",
    "slsaprovenance02": "https://slsa.dev/provenance/v0.2",
    "slsaprovenance1": "https://slsa.dev/provenance/v1",
    "spdx": "https://spdx.dev/Document",
    "spdxjson": "https://spdx.dev/Document",
    "vuln": "https://cosign.sigstore.dev/attestation/vuln/v1",
}
_FINISHING_TIME_PATHS = {
    _SHORT_NAMES["slsaprovenance02"]: "metadata.buildFinishedOn",
    _SHORT_NAMES["slsaprovenance1"]: "runDetails.metadata.finishedOn",
    _SHORT_NAMES["vuln"]: "metadata.scanFinishedOn",
}
_STATEMENT_VERSIONS = ("https://in-toto.io/Statement/v0.1", "https://in-toto.io/Statement/v1")


class PlainSignatureError(RefusedError):
    """A signature stands where an attestation is required."""


class ConditionError(RefusedError):
    """An attestation has the right signer, digest and type, but fails `match` or `maxAge`."""


def predicate_type(name: str) -> str:
    """The URI for a URI or for one of cosign's short names. Raises ValueError for anything else."""
    if name == SIGNATURE_TYPE:
        raise ValueError("this is the type of a plain signature, which needs no attestation setting")
    if name in _SHORT_NAMES or (":" in name and len(name.split()) == 1 and name == name.strip()):
        return _SHORT_NAMES.get(name, name)
    hint = suggestion(name, _SHORT_NAMES) or f": {', '.join(_SHORT_NAMES)}"
    raise ValueError(f"{name!r} is neither a URI nor one of cosign's type names{hint}")


def check_path(path: str) -> None:
    if not all(path.split(".")):
        raise ValueError(f"{path!r} is not a dotted path, such as runDetails.builder.id")


@dataclass(frozen=True, slots=True)
class Attestation:
    type: str
    """A URI, as `predicate_type` returns it."""
    match: Mapping[str, str] = field(default_factory=dict)
    max_age: timedelta | None = None
    clock: Clock = system_clock

    def require_type(self, statement: Statement) -> None:
        if statement.predicate_type == SIGNATURE_TYPE:
            raise PlainSignatureError
        if statement.version not in _STATEMENT_VERSIONS:
            raise RefusedError("an attestation is not an in-toto statement of v0.1 or v1")
        if statement.predicate_type != self.type:
            raise RefusedError(f"an attestation has the type {excerpt(statement.predicate_type, 100)}")

    def require_conditions(
        self, predicate: object, verified_times: Sequence[datetime], tag: str | None
    ) -> None:
        """Raises ConditionError. No message has the current time or an age, so it is the same at every poll."""
        for path, glob in self.match.items():
            self._require_match(predicate, path, glob.replace("{tag}", tag) if tag else glob)
        if self.max_age is not None:
            self._require_age(predicate, verified_times, self.max_age)

    def _require_match(self, predicate: object, path: str, glob: str) -> None:
        values = list(_values_at(predicate, path))
        if not values:
            raise self._failure(f"has no {path}, which must match {glob}")
        for value in values:
            if isinstance(value, dict | list):
                raise self._failure(
                    f"has a list or an object at {path}, where a single value must match {glob}"
                )
            text = value if isinstance(value, str) else json.dumps(value)
            # A `[` stays plain, as in a policy's `select`.
            if not fnmatchcase(text, glob.replace("[", "[[]")):
                raise self._failure(f"has {path}={excerpt(text, 120)}, which doesn't match {glob}")

    def _require_age(self, predicate: object, verified_times: Sequence[datetime], max_age: timedelta) -> None:
        path = _FINISHING_TIME_PATHS.get(self.type)
        times = [(each, "log entry or timestamp") for each in verified_times]
        if path:
            times += [(each, path) for each in _times_at(predicate, path)]
        if not times:
            missing = f"no {path}" if path else "its type has no finishing time"
            raise self._failure(
                f"has no signed time to check maxAge against: no verified log entry or timestamp, and {missing}"
            )
        # The earliest decides, so signing an old scan again doesn't make it fresh.
        (earliest, source), now = min(times), self.clock()
        if earliest > now:
            raise self._failure(f"has no signed time to check maxAge against: its {source} is in the future")
        if now - earliest > max_age:
            raise self._failure(f"is older than maxAge {format_duration(max_age)}, by its {source}")

    def _failure(self, reason: str) -> ConditionError:
        return ConditionError(f"its {self.type} attestation {reason}")


def scan_finished(predicate: object) -> datetime | None:
    return next(_times_at(predicate, _FINISHING_TIME_PATHS[_SHORT_NAMES["vuln"]]), None)


def _values_at(node: object, path: str) -> Iterator[object]:
    """Every value that the path can mean, since a key may hold dots, as `builder.id` does in cosign's scans."""
    steps = path.split(".")
    for length in range(1, len(steps) + 1):
        child, rest = _child(node, ".".join(steps[:length])), ".".join(steps[length:])
        if child is not None:
            yield from _values_at(child, rest) if rest else [child]


def _child(node: object, key: str) -> object:
    if isinstance(node, list):
        return node[int(key)] if key.isdecimal() and int(key) < len(node) else None
    return node.get(key) if isinstance(node, dict) else None


def _times_at(predicate: object, path: str) -> Iterator[datetime]:
    for value in _values_at(predicate, path):
        with suppress(ValueError):
            # cosign writes the year 1 for a scan that gave no time.
            if (time := parse_instant(str(value))).year >= YEARS.start:
                yield time
