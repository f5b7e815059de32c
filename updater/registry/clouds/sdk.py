"""Imports and calls a cloud's SDK in a thread, since each is large and blocks."""

import logging
import os
import threading
from concurrent.futures import Future
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from updater.model.errors import CheckError
from updater.model.extras import missing_extra
from updater.registry.clouds.hosts import Cloud
from updater.registry.credentials import Credential

REQUEST_SECONDS = 5

_LOGGERS = {"aws": "botocore", "gcp": "google.auth", "azure": "azure"}
# The SDKs share dependencies, and two threads that import one at once may see it half loaded.
_importing = threading.Lock()


class Token(NamedTuple):
    credential: Credential
    expires_at: float
    """In seconds since the epoch."""


class CloudLoginError(CheckError):
    """The cloud gave no token. The message never quotes an SDK's own, which may hold one."""


def start_login(cloud: Cloud, host: str) -> Future[Token]:
    """Uses a thread of its own: a stuck one in asyncio's pool would delay name lookups, and our exit."""
    result: Future[Token] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(_fetch_token(cloud, host))
        except CloudLoginError as error:
            result.set_exception(CloudLoginError(str(error)))
        except Exception as error:  # noqa: BLE001 - an SDK raises anything on an answer that it didn't expect
            result.set_exception(CloudLoginError(f"its SDK raised {type(error).__name__}"))

    threading.Thread(target=run, name=f"login-{cloud}", daemon=True).start()
    return result


def check_file_in(variable: str) -> None:
    """Names the variable if its file can't be read. The value isn't quoted, in case it is the secret itself."""
    if path := os.environ.get(variable):
        try:
            Path(path).open("rb").close()
        except OSError as error:
            raise CloudLoginError(f"can't read the file that {variable} names: {error.strerror}") from None


def _fetch_token(cloud: Cloud, host: str) -> Token:
    # The SDKs log the bodies of failed answers.
    logging.getLogger(_LOGGERS[cloud]).setLevel(logging.CRITICAL)
    try:
        with _importing:
            module = import_module(f"updater.registry.clouds.{cloud}")
    except ImportError:
        raise CloudLoginError(missing_extra(cloud, "it")) from None
    token: Token = module.fetch_token(host)
    return token
