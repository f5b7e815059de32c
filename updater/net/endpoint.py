"""Reads a short plain-text value from a release channel, such as `<url>/version` or `<url>/critical`."""

from pathlib import Path

from yarl import URL

from updater.model.errors import CheckError
from updater.net.cache import SingleFlightCache
from updater.net.http import Http, redacted

_MAX_RESPONSE_BYTES = 1 << 16


class Endpoint:
    def __init__(
        self, url: str, leaf: str, token_file: str | Path | None, ca: str | None, cache: SingleFlightCache
    ) -> None:
        base = URL(url)
        self._url = base.with_path(f"{base.raw_path.rstrip('/')}/{leaf}", encoded=True, keep_query=True)
        self._token_file = token_file
        self._ca = ca
        self._cache = cache

    def __str__(self) -> str:
        return redacted(self._url)

    async def read(self) -> str:
        return await self._cache.get((self._url, self._token_file, self._ca), self._fetch)

    async def _fetch(self) -> str:
        headers = bearer_token(self._token_file)
        async with Http() as http:
            response = await http.request(
                "GET", self._url, limit=_MAX_RESPONSE_BYTES, headers=headers, extra_ca=self._ca
            )
        if not response.ok:
            raise CheckError(f"{self} answered {response.status}")
        return response.body.decode("utf-8-sig", "replace").strip()


def bearer_token(token_file: str | Path | None) -> dict[str, str]:
    """The `Authorization` header, if there is a file. It is read each time, since tokens are rotated."""
    if token_file is None:
        return {}
    try:
        token = Path(token_file).read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise CheckError(f"can't read the token file {token_file}: {error.strerror}") from None
    return {"Authorization": f"Bearer {token}"}
