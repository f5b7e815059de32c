import json
import queue
import time

import pytest
from sigstore.verify import Verifier

from tests.support.keyless import IDENTITY, ISSUER, Sigstore
from updater.sandbox.processes import until
from updater.trust.keyless import KeylessValidator
from updater.trust.roots import FileRoot, PublicRoot, public_root


@pytest.fixture
def downloads(monkeypatch):
    """Stands in for the refresh: each one takes the next root or error from here."""
    coming = queue.Queue()

    def production():
        found = coming.get(timeout=60)
        if isinstance(found, Exception):
            raise found
        return found

    monkeypatch.setattr(Verifier, "production", production)
    public_root.cache_clear()
    yield coming
    public_root.cache_clear()


async def test_without_a_trusted_root_the_refreshed_public_one_serves(
    downloads, registry, image, judge, tmp_path
):
    sigstore = Sigstore()
    downloads.put(await FileRoot(sigstore.write_root(tmp_path / "root.json")).verifier())
    sigstore.sign(registry, image)
    assert (await judge(KeylessValidator(ISSUER, identity=IDENTITY), image)).trusted


async def test_when_the_refresh_fails_the_shipped_root_serves_and_knows_no_test_ca(
    downloads, registry, image, judge, caplog
):
    downloads.put(OSError("http://me:s3cret@proxy"))
    Sigstore().sign(registry, image)
    assert "certificate chain" in (await judge(KeylessValidator(ISSUER, identity=IDENTITY), image)).detail
    assert caplog.messages == ["can't refresh Sigstore's trusted root (OSError); using the last one"]


async def test_it_is_refreshed_daily_and_retried_hourly(downloads, monkeypatch):
    for each in ("first", OSError(), "second"):
        downloads.put(each)
    root, seen = PublicRoot(), []
    for hours in (0, 23, 25, 25.5, 26.5):
        monkeypatch.setattr(
            "updater.trust.roots.monotonic", lambda hours=hours: time.monotonic() + hours * 3600
        )
        seen.append(await root.verifier())
    assert seen == ["first"] * 4 + ["second"]


async def test_a_refresh_that_hangs_holds_nothing_up_and_counts_once_it_ends(downloads, monkeypatch):
    monkeypatch.setattr("updater.trust.roots._WAIT_SECONDS", 0.01)
    root = PublicRoot()
    shipped = await root.verifier()
    assert isinstance(shipped, Verifier)
    assert await root.verifier() is shipped
    downloads.put("fresh")

    async def refreshed():
        return await root.verifier() == "fresh"

    assert await until(refreshed)


@pytest.mark.parametrize("emptied", ["mediaType", "certificateAuthorities", "tlogs", "ctlogs"])
def test_a_root_that_could_accept_nothing_is_refused_at_the_start(tmp_path, emptied):
    path = Sigstore().write_root(tmp_path / "root.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {emptied: []}))
    with pytest.raises(ValueError, match="is not a Sigstore trusted root"):
        FileRoot(path)
