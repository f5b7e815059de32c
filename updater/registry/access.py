"""Sends requests to one repository, trying each of a workload's credentials in turn."""

import contextlib
from collections.abc import Sequence
from http import HTTPStatus

from yarl import URL

from updater.model.errors import CheckError
from updater.net.http import Response, json_object, redacted
from updater.registry.clouds.sdk import CloudLoginError
from updater.registry.errors import REFUSALS, UnreadableError
from updater.registry.host import Host
from updater.registry.login import Account, Login, Request

# Registries also return 400 for a malformed credential, and 404 for a repository that it may not read.
_TRY_NEXT_CREDENTIAL = {*REFUSALS, HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND}
# Client errors that are about the login or the moment, and not about what was asked for.
_NOT_FINAL = {
    HTTPStatus.UNAUTHORIZED,
    HTTPStatus.PROXY_AUTHENTICATION_REQUIRED,
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.TOO_EARLY,
    HTTPStatus.TOO_MANY_REQUESTS,
}
_MAX_CODE_LENGTH = 64


def is_final(status: int) -> bool:
    """Whether a status refuses the request itself, so that sending it again won't help."""
    return HTTPStatus.BAD_REQUEST <= status < HTTPStatus.INTERNAL_SERVER_ERROR and status not in _NOT_FINAL


class Access:
    """Access to one repository.

    `problem` is a credential lookup error, and `hint` is advice. Both are reported only if access is denied.
    """

    def __init__(
        self, host: Host, path: str, credentials: Sequence[Account], problem: str = "", hint: str = ""
    ) -> None:
        self.base = host.origin / "v2" / path
        self._credential_count = len(credentials)
        self._problem = problem
        self._hint = hint
        self._logins = [Login(host, path, each) for each in credentials] or [Login(host, path, None)]
        self._working_login: Login | None = None

    async def request(
        self, method: str, path: str | URL, accept: str, limit: int, *, optional: bool = False
    ) -> Response:
        url = path if isinstance(path, URL) else self.base / path
        request = Request(method, url, accept, limit, optional)
        if self._working_login:
            # The loop below meets a failed cloud login again, and goes on to the other credentials.
            with contextlib.suppress(CloudLoginError):
                response = await self._working_login.request(request)
                if response.status not in REFUSALS or len(self._logins) == 1:
                    return response
        responses, cloud_problem = [], ""
        for login in self._logins:
            try:
                response = await login.request(request)
            except CloudLoginError as error:
                cloud_problem = str(error)
                continue
            if response.ok:
                self._working_login = login
            if response.status not in _TRY_NEXT_CREDENTIAL:
                return response
            responses.append(response)
        # The cloud's identity might have been let in, so the others' refusals are not final.
        if cloud_problem and all(each.status != HTTPStatus.NOT_FOUND for each in responses):
            raise CheckError(cloud_problem)
        # Any other refusal says more than another credential's failure to log in.
        return max(responses, key=lambda each: (each.status != HTTPStatus.UNAUTHORIZED, each.status))

    def failure(self, response: Response) -> CheckError:
        """The error for a failed response.

        It quotes only the registry's code; the message may echo credentials.
        """
        try:
            code = str(json_object(response.body)["errors"][0]["code"])[:_MAX_CODE_LENGTH]
        except (ValueError, LookupError, TypeError):
            code = ""
        text = f"{redacted(response.url)} answered {response.status}"
        text += f" {code}" if code.isupper() and code.replace("_", "").isalpha() else ""
        if response.status in REFUSALS and self._credential_count:
            text += f"; it refused the matching credentials ({self._credential_count} tried)"
        elif response.status in REFUSALS and not self._problem:
            text += "; no pull secret or Docker config has credentials for it"
        if self._problem and response.status in _TRY_NEXT_CREDENTIAL:
            text += f"; {self._problem}"
        if self._hint and response.status in REFUSALS:
            text += f"; {self._hint}"
        return (UnreadableError if is_final(response.status) else CheckError)(text)
