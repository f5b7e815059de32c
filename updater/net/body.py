"""Reads and decompresses a response's body a piece at a time, so that its size is known before it is held."""

import asyncio
import zlib
from collections.abc import AsyncGenerator
from contextlib import aclosing

import aiohttp

from updater.net.memory import Reservation

PIECE_BYTES = 1 << 15

_GZIP = 16 + zlib.MAX_WBITS
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
# What a busy connection holds besides the body: the socket's last read, and the decompressor's state.
_BUFFER_BYTES = 1 << 19


async def read_body(
    response: aiohttp.ClientResponse, limit: int, reservation: Reservation, *, as_gzip: bool = False
) -> bytes | None:
    """None if the body has more than `limit` bytes. With `as_gzip`, it is compressed as it arrives."""
    packer = zlib.compressobj(1, wbits=_GZIP) if as_gzip else None
    is_compressed = response.headers.get("Content-Encoding", "").lower() in {"gzip", "deflate"}
    pieces = _decompressed(response.content) if is_compressed else _as_sent(response.content)
    # Blocks of one size are reused by the allocator. Buffers that grow side by side would fragment its heap.
    blocks, size, held = [bytearray()], 0, 0
    try:
        async with aclosing(pieces):
            async for piece in pieces:
                size += len(piece)
                if size > limit or response.content.total_bytes > limit + PIECE_BYTES:
                    return None
                kept = packer.compress(piece) if packer else piece
                if len(blocks[-1]) + len(kept) > PIECE_BYTES:
                    blocks.append(bytearray())
                blocks[-1] += kept
                held += len(kept)
                reservation.resize(held + _BUFFER_BYTES * (size > PIECE_BYTES))
                if size > PIECE_BYTES:
                    # Buffered input never waits for the network, so other tasks need to be given a turn.
                    await asyncio.sleep(0)
        return b"".join([*blocks, packer.flush()] if packer else blocks)
    finally:
        # An error's traceback keeps this frame alive.
        blocks.clear()


async def _as_sent(content: aiohttp.StreamReader) -> AsyncGenerator[bytes, None]:
    while piece := await content.read(PIECE_BYTES):
        yield piece


async def _decompressed(content: aiohttp.StreamReader) -> AsyncGenerator[bytes, None]:
    decompressor = None
    while pending := await content.read(PIECE_BYTES):
        while pending:
            if decompressor is None or decompressor.eof:
                decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
            yield decompressor.decompress(pending, PIECE_BYTES)
            pending = decompressor.unused_data or decompressor.unconsumed_tail
    if decompressor:
        yield decompressor.flush()
        if not decompressor.eof:
            raise aiohttp.ClientPayloadError
