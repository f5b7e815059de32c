"""Each YAML block in the docs is a whole config, some keys of one policy, Helm values or a manifest."""

import re
import textwrap
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from pathlib import Path

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.command import updater
from updater.config.document import read_document
from updater.config.schema import Config

ROOT = Path(__file__).parents[2]
KEY = (ROOT / "config/example.pub").read_text()
MINIMAL = {
    "name": "minimal",
    "select": {"kinds": "Deployment"},
    "source": "registry",
    "maintenance": {"triggers": "always"},
    "verify": "unsigned",
}


def blocks():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        text = page.read_text()
        for found in re.finditer(r"^ *```ya?ml\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL):
            block, line = textwrap.dedent(found[1]), text.count("\n", 0, found.start()) + 1
            is_values = bool(re.match(r"#.*(values|kustomization)\.yaml", block))
            if re.search("^config:" if is_values else r"\A(?![\s\S]*apiVersion:)", block, re.MULTILINE):
                yield pytest.param(block, is_values, id=f"{page.name}:{line}")


def certificate():
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=docs")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=1))
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def trusted_root():
    return min(Path(str(files("sigstore"))).rglob("trusted_root.json")).read_text()


CONTENTS = {
    "keyFile": lambda: KEY,
    "caFile": certificate,
    "tokenFile": lambda: "token",
    "hookTokenFile": lambda: "token",
    "readTokenFile": lambda: "token",
    "kubeconfigFile": lambda: "kind: Config",
    "sshKeyFile": lambda: "key",
    "signingKeyFile": lambda: "key",
    "knownHostsFile": lambda: "hosts",
    "trustedRoot": trusted_root,
}


def with_real_files(value, folder, key=None):
    """Makes each file that the config names, and fills in each key that the page cut short."""
    if isinstance(value, dict):
        return {name: with_real_files(each, folder, name) for name, each in value.items()}
    if isinstance(value, list):
        return [with_real_files(each, folder) for each in value]
    if key in CONTENTS:
        (folder / key).write_text(CONTENTS[key]())
        return key
    return KEY if key == "key" and "BEGIN PUBLIC KEY" in value else value


@pytest.mark.parametrize(("block", "is_values"), list(blocks()))
def test_a_config_in_the_docs_loads(block, is_values, load, tmp_path, monkeypatch):
    for name in re.findall(r"urlEnv: *(\w+)", block):
        monkeypatch.setenv(name, "json://127.0.0.1")
    config = read_document(block.encode()).data
    if is_values:
        config = config["config"]
        config = read_document(config.encode()).data if isinstance(config, str) else {"version": 1} | config
    elif "argocd" in config:
        config = {"version": 1, "policies": [MINIMAL]} | config
    elif "version" not in config:
        config = {"version": 1, "policies": [MINIMAL | config]}
        if isinstance(after := (config["policies"][0].get("rollout") or {}).get("after"), str):
            config["policies"].append(MINIMAL | {"name": after})
        if "writeTo" in config["policies"][0]:
            config["git"] = [{"name": "deploy", "url": "https://git.example.com/deploy.git"}]

    assert isinstance(load(yaml.safe_dump(with_real_files(config, tmp_path))), Config)


def test_the_reference_names_every_key():
    schema, page = Config.model_json_schema(), (ROOT / "docs/reference.md").read_text()
    keys = {key for block in [schema, *schema["$defs"].values()] for key in block.get("properties", ())}
    assert {key for key in keys if not re.search(rf"`[\w.[\]]*\b{key}\b[^`]*`", page)} == set()


def anchors(page):
    prose = "".join(page.read_text().split("```")[::2])
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^-\w ]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda each: each.name)
def test_each_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


def test_each_update_policy_in_the_docs_is_valid():
    texts = (each for page in ROOT.glob("docs/*.md") for each in page.read_text().split("```")[1::2])
    policies = [each.removeprefix("yaml") for each in texts if "\nkind: UpdatePolicy" in each]

    assert (
        updater("check", "-f", "-", stdin="---".join(policies)).stdout.count("is valid") == len(policies) > 0
    )
    updater("check", "--config", ROOT / "config/teams.yaml", "-f", ROOT / "deploy/examples")
