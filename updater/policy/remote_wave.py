"""Reads another install's verdicts, for `after.url`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError
from yarl import URL

from updater.ledger.waves import WaveResult
from updater.model.errors import CheckError
from updater.net.cache import SingleFlightCache
from updater.net.endpoint import bearer_token
from updater.net.http import MIB, Http, redacted

_MAX_BYTES = 8 * MIB
# A pass may be withdrawn at any time, so an answer doesn't last for a whole poll.
_MAX_AGE_SECONDS = 2
_VERDICTS = TypeAdapter(list[WaveResult])


@dataclass(slots=True)
class RemoteResults:
    name: str
    problem: str = ""
    by_digest: dict[str, WaveResult] = field(default_factory=dict)

    def get(self, digest: str) -> WaveResult | None:
        return self.by_digest.get(digest)

    def of(self, repository: str) -> Sequence[WaveResult]:
        """By path, since each cluster may have its own mirror."""
        path = repository.partition("/")[2]
        found = (each for each in self.by_digest.values() if each.repository.partition("/")[2] == path)
        return sorted(found, key=lambda each: each.seen, reverse=True)


class RemoteWave:
    def __init__(self, policy: str, url: str, token_file: str | None, ca: str | None) -> None:
        self._url, self._token_file, self._ca = URL(url.rstrip("/")) / "releases" / policy, token_file, ca
        self._name = f"policy {policy} at {redacted(URL(url))}"
        self._recent = SingleFlightCache(max_age=_MAX_AGE_SECONDS)

    async def read(self) -> RemoteResults:
        try:
            return await self._recent.get("verdicts", self._fetch)
        except CheckError as error:
            return RemoteResults(self._name, problem=str(error))

    async def _fetch(self) -> RemoteResults:
        async with Http() as http:
            headers = bearer_token(self._token_file)
            response = await http.request(
                "GET", self._url, limit=_MAX_BYTES, headers=headers, extra_ca=self._ca
            )
        if not response.ok:
            hint = {
                401: "; check tokenFile",
                404: "; check the policy's name, and server.readTokenFile there",
            }
            raise CheckError(
                f"{redacted(self._url)} answered {response.status}{hint.get(response.status, '')}"
            )
        try:
            verdicts = _VERDICTS.validate_python(response.json().get("releases"))
        except ValidationError:
            raise CheckError(f"{redacted(self._url)} answered with something other than verdicts") from None
        return RemoteResults(self._name, by_digest={each.digest: each for each in verdicts})
