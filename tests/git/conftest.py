import secrets
import subprocess
import tempfile
from types import SimpleNamespace

import pytest

from tests.support.forges import create_bare
from tests.support.gitea import Gitea
from updater.git.remote import Remote
from updater.git.settings import RemoteSettings

FILES = {"apps/web.yaml": "tag: 1.0.0\n", "README.md": "Deployments\n"}


@pytest.fixture(scope="session")
def gitea(tmp_path_factory):
    with Gitea(tmp_path_factory.mktemp("gitea")) as running:
        yield running


@pytest.fixture
def hosted(gitea):
    """A new repository on Gitea."""
    name = f"deploy-{secrets.token_hex(4)}"
    url = gitea.create_repository(name, FILES)
    return SimpleNamespace(name=name, url=url, path=url.removeprefix(gitea.url), api=f"repos/person/{name}")


@pytest.fixture
def bare(tmp_path):
    return create_bare(tmp_path / "deploy.git", FILES)


@pytest.fixture
def stores(tmp_path, monkeypatch):
    """The temporary folder, where remotes keep their stores."""
    (tmp_path / "stores").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "stores"))
    return tmp_path / "stores"


@pytest.fixture
async def connect(stores):
    opened = []

    def connect(url, **settings):
        settings = {key: str(value) if key.endswith("_file") else value for key, value in settings.items()}
        opened.append(Remote(RemoteSettings(name="deploy", url=url, **settings)))
        return opened[-1]

    yield connect
    for each in opened:
        await each.close()


@pytest.fixture
def ssh_key(tmp_path):
    """Makes a key as a careless Secret would hold it, and returns its path and its public key."""

    def ssh_key(name="key", passphrase=""):
        path = tmp_path / name
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", path], check=True)
        public = path.with_suffix(".pub").read_text()
        path.with_suffix(".pub").unlink()
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().strip().replace(b"\n", b"\r\n"))
        path.chmod(0o644)
        return path, public

    return ssh_key
