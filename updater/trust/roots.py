"""The roots of trust for keyless signatures: a given file, or public Sigstore's, kept fresh."""

import asyncio
import contextlib
import json
import logging
import threading
from concurrent.futures import Future
from functools import cache
from importlib import resources
from pathlib import Path
from time import monotonic

from sigstore.errors import Error as SigstoreError
from sigstore.models import TrustedRoot
from sigstore.verify import Verifier

_SHIPPED_ROOT = "_store/https%3A%2F%2Ftuf-repo-cdn.sigstore.dev/trusted_root.json"
_FRESH_SECONDS = 86400
_RETRY_SECONDS = 3600
_WAIT_SECONDS = 10

_log = logging.getLogger("updater")


def _load(path: str) -> Verifier:
    try:
        verifier = Verifier(trusted_root=TrustedRoot.from_file(path))
        has_certificate_log = json.loads(Path(path).read_bytes()).get("ctlogs")
    except OSError as error:
        raise ValueError(f"can't read {path}: {error.strerror}") from None
    except (SigstoreError, ValueError):
        raise ValueError(f"{path} is not a Sigstore trusted root with a CA and a transparency log") from None
    if not has_certificate_log:
        raise ValueError(
            f"{path} is not a Sigstore trusted root that could accept anything: it has no ctlogs"
        )
    return verifier


class FileRoot:
    def __init__(self, path: str | Path) -> None:
        self._verifier = _load(str(path))

    async def verifier(self) -> Verifier:
        return self._verifier


class PublicRoot:
    """Public Sigstore's root, refreshed daily through TUF.

    The library's bundled root is used until that succeeds.
    """

    def __init__(self) -> None:
        self._verifier = _load(str(resources.files("sigstore") / _SHIPPED_ROOT))
        self._refresh_at = self._wait_until = 0.0
        self._refreshed: Future[None] = Future()

    async def verifier(self) -> Verifier:
        if monotonic() >= self._refresh_at:
            self._refresh_at, self._wait_until = monotonic() + _RETRY_SECONDS, monotonic() + _WAIT_SECONDS
            self._refreshed = Future()
            # A daemon thread, since a hanging download must not hold up our exit.
            threading.Thread(target=self._refresh, args=[self._refreshed], daemon=True).start()
        if not self._refreshed.done():
            with contextlib.suppress(TimeoutError):
                refreshed = asyncio.shield(asyncio.wrap_future(self._refreshed))
                async with asyncio.timeout(self._wait_until - monotonic()):
                    await refreshed
        return self._verifier

    def _refresh(self, done: Future[None]) -> None:
        try:
            self._verifier = Verifier.production()
            self._refresh_at = monotonic() + _FRESH_SECONDS
        except Exception as error:  # noqa: BLE001 - TUF, its transport and its cache each fail in their own way
            cause = type(error).__name__
            _log.warning("can't refresh Sigstore's trusted root (%s); using the last one", cause)
        finally:
            done.set_result(None)


@cache
def public_root() -> PublicRoot:
    return PublicRoot()
