"""Holds the ledger's texts compressed. They repeat themselves, so this takes about a third of the memory."""

import zlib
from collections.abc import Iterator, MutableMapping

# Raw deflate, with a window that fits an entry and is cheap to set up.
_WINDOW = -12
_WORDS = (
    b'"applied":{"app":{"policy":"","at":"","change":"verdict":"passed"}},"clocks":{"progress":"deadline":'
    b'{"key":["Deployment","StatefulSet"],"uid":"","rollout":{"policy":"","phase":"rolling","changes":{"app":'
    b'{"previous":"","image":"@sha256:","verified_by":"cosign key cosign.pub (sha256:)"}},"trigger":"window",'
    b'"started":"","generation":,"timeout":600.0,"soak":60.0},"decisions":{"app":{"outcome":"NoNewVersion",'
    b'"MaintenanceNotTriggered","reason":"no trigger is open; the next window opens at  is current","pending":'
    b'"next_window":"}},"history":[{"at":"","outcome":"Updated","RolledOut","policy":"","reason":" follows '
    b'its pods are ready and stayed healthy","container":"","current_version":"","next_version":"'
)


class PackedTexts(MutableMapping[str, str]):
    def __init__(self) -> None:
        self._packed: dict[str, bytes] = {}

    def __getitem__(self, key: str) -> str:
        return zlib.decompressobj(_WINDOW, _WORDS).decompress(self._packed[key]).decode()

    def __setitem__(self, key: str, text: str) -> None:
        packer = zlib.compressobj(wbits=_WINDOW, memLevel=4, zdict=_WORDS)
        self._packed[key] = packer.compress(text.encode()) + packer.flush()

    def __delitem__(self, key: str) -> None:
        del self._packed[key]

    def __contains__(self, key: object) -> bool:
        return key in self._packed

    def __iter__(self) -> Iterator[str]:
        return iter(self._packed)

    def __len__(self) -> int:
        return len(self._packed)
