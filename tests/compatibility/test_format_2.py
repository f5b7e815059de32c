"""Starts the daemon on what release 0.2.0 left behind.

That release wrote `format-2.json` in the sandbox. What differs from run to run has a placeholder there.
"""

import hashlib
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from string import Template

import pytest
import yaml

from tests.compatibility.stored import store_controls, store_ledger
from tests.support.gitops import MANUAL, actions
from tests.support.scene import tagged
from updater.kube.kinds import KINDS
from updater.sandbox.processes import until
from updater.targets.canary_deployment import canary_manifest

STORED = Template(Path(__file__).with_name("format-2.json").read_text())
OWN_FILE, SHARED, PATCHED = (
    ("proposed", "reverting", "undeployed"),
    ("shared", "line"),
    ("first", "second", "canary", "paused", "blocked"),
)
OVERLAY = "apps/kustomization.yaml"


async def deploy(scene, repo):
    files, images = {f"apps/{each}.yaml": repo.workload(each, repo.old(each)) for each in OWN_FILE}, []
    for line in SHARED:
        repository = repo.old(line).rpartition(":")[0]
        images.append({"name": repository, "newTag": "1.0.0"})
        files |= {f"apps/{line}-{each}.yaml": repo.workload(f"{line}-{each}", repository) for each in "ab"}
    overlay = {"resources": [each.removeprefix("apps/") for each in files], "images": images}
    await repo.create(files | {OVERLAY: yaml.safe_dump(overlay)})
    for name in PATCHED:
        await scene.running("Deployment", name)
    scene.kubectl("label", "deploy/first", "deploy/second", "part-of=shop")


def configure(scene, repo):
    policies = {
        "review": (["proposed", "reverting", "line-*"], {"writeTo": {"git": MANUAL}}),
        "commit": (["undeployed", "shared-*"], {"writeTo": {"git": {}}}),
        "group": (["first", "second"], {"group": {"by": "part-of", "order": ["first"]}}),
        "canary": (["canary"], {"rollout": {"canary": {"promote": "manual"}}}),
        "paused": (["paused"], {}),
        "rest": (["blocked"], {}),
    }
    remote = {"name": "deploy", "url": repo.url, "forge": "gitea", "tokenFile": str(repo.gitea.token_file)}
    scene.configure(
        *(
            scene.policy(name=name, select={"names": names}, **more)
            for name, (names, more) in policies.items()
        ),
        top={"git": [remote]},
    )


async def repeat_the_writes(scene, repo, new):
    """Does to Git and the cluster what that release had done. Returns the commits."""
    commits = {}

    def updated(name):
        if name in SHARED:
            old = f"/{name}\n  newTag: 1.0.0\n"
            entry = f"/{name}\n  newTag: 1.1.0\n  digest: {new[name].digest}\n"
            return OVERLAY, repo.read(OVERLAY).replace(old, entry)
        path = f"apps/{name}.yaml"
        return path, repo.read(path).replace(f"{new[name].repository}:1.0.0", str(new[name]))

    def propose(kind, name, path, text):
        checksum = hashlib.sha256(repr(["main", path]).encode()).hexdigest()[:6]
        branch = f"updater/{kind}/{scene.namespace}/{name}-{checksum}"
        repo.git("push", "origin", f"main:refs/heads/{branch}")
        repo.push(path, text, branch)
        pull = repo.gitea.api(
            "POST", f"repos/person/{repo.name}/pulls", {"head": branch, "base": "main", "title": name}
        )
        commits[f"head_{pull['number']}"] = repo.git("rev-parse", "work")

    propose("deployment", "reverting", *updated("reverting"))
    await repo.merge(1)
    repo.deployer.sync()
    for name in ("undeployed", "shared"):
        repo.push(*updated(name))
    repo.pull()
    commits["commit"] = repo.git("rev-parse", "main")
    propose("revert-deployment", "reverting", "apps/reverting.yaml", repo.files["apps/reverting.yaml"])
    propose("deployment", "line-a", *updated("line"))
    propose("deployment", "proposed", *updated("proposed"))
    scene.kubectl("set", "image", "deploy/first", f"app={new['first']}")
    canary = canary_manifest(
        await scene.get("Deployment", "canary"), {"app": str(new["canary"])}, 1, "updater"
    )
    await scene.api.create(KINDS["Deployment"].resource, scene.namespace, canary)
    return commits


@pytest.mark.story
async def test_all_that_was_under_way_goes_on(scene, repo):
    await deploy(scene, repo)
    new = {
        name: scene.release(
            name, "1.1.0", fault="CrashLoopBackOff" if name in {"reverting", "second"} else None
        )
        for name in (*OWN_FILE, *SHARED, *PATCHED)
    }
    values, now = await repeat_the_writes(scene, repo, new), datetime.now(UTC)
    values |= {f"digest_{name}": each.digest for name, each in new.items()}
    for name in await scene.names("Deployment"):
        values[f"uid_{name.replace('-', '_')}"] = (await scene.workload("Deployment", name)).uid
    stored = json.loads(
        STORED.substitute(
            values,
            namespace=scene.namespace,
            registry=scene.box.registry.host,
            gitea=repo.gitea.url,
            minute=f"{now - timedelta(minutes=1):%Y-%m-%dT%H:%M}",
            later=(now + timedelta(minutes=15)).isoformat(),
        )
    )
    await store_ledger(scene, 2, stored["entries"], stored["releases"])
    await store_controls(scene, stored["controls"])

    await check_that_it_goes_on(scene, repo, new)


async def check_that_it_goes_on(scene, repo, new):
    configure(scene, repo)
    shown = await scene.command("status", f"--updater-namespace={scene.namespace}")
    assert shown.startswith("partly paused; 12 workloads: 1 problem, 4 rolling, 6 waiting, 1 current")

    daemon = scene.daemon()

    for name, hold in {
        "proposed": "review",
        "canary": "approval",
        "paused": "paused",
        "blocked": "blocked",
    }.items():
        await daemon.says("Held", name=name, hold=hold)
    await daemon.says("RolledBack", name="first")
    await scene.ask("approve", "deploy/canary")
    assert [each["state"] for each in repo.pulls()] == ["closed", "open", "open", "open"]
    async with repo.deployer.syncing():
        for number in (2, 3, 4):
            await repo.merge(number)
        for name in ("proposed", "undeployed", "shared-a", "shared-b", "line-a", "line-b", "canary"):
            await daemon.says("RolledOut", name=name)
        await daemon.says("RolledBack", name="reverting")
        await scene.ask("rollback", "deploy/shared-b")
        await until(lambda: "shared:1.0.0" in scene.kubectl("get", "deploy/shared-a", "--output=wide"))

    assert actions(daemon, name="undeployed") == ["Updated", "RolledOut"]
    assert actions(daemon, name="proposed") == ["Committed", "Updated", "RolledOut"]
    assert actions(daemon, name="second") == ["Updated", "RolloutFailed", "RolledBack"]
    assert not actions(daemon, name="paused") + actions(daemon, name="blocked")
    assert [each["merged"] for each in repo.pulls()] == [True] * 4
    assert repo.read("apps/reverting.yaml") == repo.files["apps/reverting.yaml"]
    assert tagged(new["shared"]) not in await scene.image("Deployment", "shared-b")
    assert not [each for each in await scene.names("Deployment") if "-canary-" in each]
