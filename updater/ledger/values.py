"""The values of a ledger's ConfigMap. Each is JSON: plain in `data`, or compressed in `binaryData`."""

import base64
import zlib
from collections.abc import Iterable, Iterator, Mapping

from updater.kube.resources import Object

Encoded = str | bytes

_MAX_TEXT_BYTES = 1 << 20
# zlib's format, which has a checksum, with a window that fits an entry and is cheap to set up.
_WINDOW = 12
# What most values contain, so that a short one shrinks too. It is part of the format: never change a byte.
_DICTIONARY = (
    b'"outcome":"MaintenanceNotTriggered","next_window":"","pending":"Updated","hold":"","code":"","group":"",'
    b'"keyless https://github.com//.github/workflows/https://token.actions.githubusercontent.com","StatefulSet",'
    b'"has_run":true,"verdict":"passed","finished":"","phase":"done","previous_digest":"sha256:",'
    b'"outcome":"RolledOut","reason":"the updated pods are ready and stayed healthy",'
    b'{"batches":{"0":{"members":[{"key":["Deployment",""],"uid":"","policy":"","phase":"rolling",'
    b'"changes":{"":{"previous":"","image":"@sha256:","verified_by":"cosign key cosign.pub (sha256:)"}},'
    b'"started":"","settings":{"timeout":,"soak":},"permission":{"trigger":"always"},"generation":,'
    b'"was_applied":true}]}}},"running":{"":{"image":""}},"offered":{"":{"outcome":"NoNewVersion","policy":"",'
    b'"reason":" is current","current_version":""}},"history":[{"at":"","outcome":"Updated","policy":"",'
    b'"reason":"updated from  to ","container":"","current_version":"","next_version":"","image":"'
)


def compress(text: str) -> Encoded:
    """To about a third of its size. A text that is too long for `decode` stays as it is."""
    if len(content := text.encode()) > _MAX_TEXT_BYTES:
        return text
    compressor = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=_WINDOW, memLevel=4, zdict=_DICTIONARY)
    return compressor.compress(content) + compressor.flush()


def decode(value: Encoded) -> str:
    """Damaged bytes give an empty text, which is no JSON and so counts as a damaged entry."""
    if isinstance(value, str):
        return value
    decompressor = zlib.decompressobj(_WINDOW, _DICTIONARY)
    try:
        text = decompressor.decompress(value, _MAX_TEXT_BYTES + 1).decode()
    except (zlib.error, UnicodeDecodeError):
        return ""
    return text if decompressor.eof else ""


def read_fields(item: Object) -> dict[str, Encoded]:
    binary = {key: base64.b64decode(each) for key, each in (item.get("binaryData") or {}).items()}
    return {**(item.get("data") or {}), **binary}


def new_fields(values: Mapping[str, Encoded | None]) -> Object:
    plain = {key: each for key, each in values.items() if isinstance(each, str)}
    binary = {key: base64.b64encode(each).decode() for key, each in values.items() if isinstance(each, bytes)}
    return {"data": plain, "binaryData": binary}


def patched_fields(changes: Mapping[str, Encoded | None], were_binary: Iterable[str]) -> Object:
    """A key may be in only one of the two fields, so the patch deletes it from the other.

    Before Kubernetes 1.24, a null for a `binaryData` that doesn't exist yet would add the key.
    """
    new = new_fields(changes)
    return {
        "data": dict.fromkeys(changes) | new["data"],
        "binaryData": dict.fromkeys(were_binary) | new["binaryData"],
    }


class Values(Mapping[str, str]):
    """Keeps each value as the cluster does, and gives its text."""

    def __init__(self) -> None:
        self.encoded: dict[str, Encoded] = {}
        self.size = 0
        """In bytes, with the keys."""

    def set(self, key: str, value: Encoded | None) -> None:
        """None deletes the key."""
        self.size += _size(key, value) - _size(key, self.encoded.get(key))
        if value is None:
            self.encoded.pop(key, None)
        else:
            self.encoded[key] = value

    def __getitem__(self, key: str) -> str:
        return decode(self.encoded[key])

    def __contains__(self, key: object) -> bool:
        return key in self.encoded

    def __iter__(self) -> Iterator[str]:
        return iter(self.encoded)

    def __len__(self) -> int:
        return len(self.encoded)


def _size(key: str, value: Encoded | None) -> int:
    return 0 if value is None else len(key) + len(value.encode() if isinstance(value, str) else value)
