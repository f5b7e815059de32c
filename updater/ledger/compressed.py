"""A mapping that keeps its values compressed. The ledger's JSON then takes about a third of the memory."""

import zlib
from collections.abc import Iterator, MutableMapping

# Raw deflate, with a window that fits an entry and is cheap to set up.
_WINDOW = -12
# What most entries contain, so that a short one shrinks too. Nothing that is stored depends on it.
_COMMON = (
    b'{"policy":"","repository":"","tag":"","digest":"sha256:","seen":"","passed":"'
    b'"has_run":true,"verdict":"passed","phase":"done","previous_digest":"sha256:","group":"",'
    b'"outcome":"RolledOut","reason":"the updated pods are ready and stayed healthy",'
    b'{"batches":{"0":{"members":[{"key":["Deployment",""],"uid":"","policy":"","phase":"rolling",'
    b'"changes":{"":{"previous":"","image":"@sha256:","verified_by":"cosign key cosign.pub (sha256:)"}},'
    b'"started":"","settings":{"timeout":,"soak":},"permission":{"trigger":"always"},"generation":,'
    b'"was_applied":true}]}}},"running":{"":{"image":""}},"offered":{"":{"outcome":"NoNewVersion","policy":"",'
    b'"reason":" is current","current_version":""}},"history":[{"at":"","outcome":"Updated","policy":"",'
    b'"reason":"updated from  to ","container":"","current_version":"","next_version":"","image":"'
)


class CompressedValues(MutableMapping[str, str]):
    def __init__(self) -> None:
        self._values: dict[str, bytes] = {}

    def __getitem__(self, key: str) -> str:
        return zlib.decompressobj(_WINDOW, _COMMON).decompress(self._values[key]).decode()

    def __setitem__(self, key: str, text: str) -> None:
        compressor = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=_WINDOW, memLevel=4, zdict=_COMMON)
        self._values[key] = compressor.compress(text.encode()) + compressor.flush()

    def __delitem__(self, key: str) -> None:
        del self._values[key]

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
