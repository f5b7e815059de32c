import ssl

import pytest
from yarl import URL

from tests.support.certificates import Authority
from tests.support.proxy import proxy
from tests.support.registries import always
from updater.model.errors import CheckError
from updater.net.http import Http


@pytest.fixture(autouse=True)
def _as_strict_as_python_3_13(monkeypatch):
    default = ssl.create_default_context

    def strict(*arguments, **options):
        context = default(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)


async def get(tls, ca):
    async with proxy("", always(text="hello"), tls=tls) as server, Http() as http:
        return (await http.request("GET", URL(f"https://{server.host}"), limit=9, extra_ca=ca)).body


@pytest.mark.parametrize("bare", [False, True])
async def test_a_private_ca_is_trusted_even_without_key_identifiers_or_usage(tmp_path, bare):
    ca = Authority(bare=bare)
    assert await get(ca.server(tmp_path), f"# Főtanúsítvány\n{Authority().pem}{ca.pem}") == b"hello"


async def test_python_itself_would_refuse_such_a_ca(tmp_path, monkeypatch):
    monkeypatch.setattr("updater.net.tls.lenient", lambda context: context)
    ca = Authority(bare=True)
    with pytest.raises(CheckError, match="certificate was refused"):
        await get(ca.server(tmp_path), ca.pem)


@pytest.mark.parametrize("trusted", [None, Authority(bare=True).pem], ids=["no CA", "another CA"])
async def test_the_chain_is_still_checked(tmp_path, trusted):
    with pytest.raises(CheckError, match=r"certificate was refused \(unable to get local issuer"):
        await get(Authority(bare=True).server(tmp_path), trusted)


async def test_the_name_is_still_checked(tmp_path):
    ca = Authority(bare=True)
    with pytest.raises(CheckError, match="mismatch"):
        await get(ca.server(tmp_path, "other.example.com"), ca.pem)


async def test_a_server_without_tls_is_named_as_such():
    with pytest.raises(CheckError, match="does it speak plain HTTP"):
        await get(None, None)
