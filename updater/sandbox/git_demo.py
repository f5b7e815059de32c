"""The steps of `updater demo git`. Records come from a real `updater run`, beside a real Gitea and Argo CD."""

from datetime import timedelta
from pathlib import Path

import yaml

from updater.kube.resources import SECRETS
from updater.model.errors import CheckError
from updater.model.extras import require_extra
from updater.model.image import ImageRef
from updater.sandbox.application import Application, application_manifest
from updater.sandbox.argocd import (
    APPLICATIONS,
    NAMESPACE,
    LocalArgoCD,
    chart_repository_secret,
    repository_secret,
)
from updater.sandbox.charts import package_chart, push_chart
from updater.sandbox.gitea import LocalGitea
from updater.sandbox.namespace import SandboxNamespace, manifest
from updater.sandbox.playground import DemoOutput, keep_running, write_config
from updater.sandbox.sandbox import sandbox

_CONFIG = """\
version: 1
interval: 1s
registries: [{{host: "{host}", plainHttp: true}}]
git: [{{name: deploy, url: "{url}", forge: gitea, tokenFile: "{token}"}}]
policies:
  - name: shop
    select: {{names: [web]}}
    source: {{registry: {{allow: minor}}}}
    maintenance:
      triggers: [window: {{start: "{start:%H:%M:%S}", end: "{end:%H:%M:%S}"}}]
    verify: [cosign: {{keyFile: ../cosign.pub}}]
    writeTo: {{git: {{pullRequest: {{merge: auto}}}}}}
    rollout: {{soak: 1s}}
  - name: charts
    select: {{charts: [cache]}}
    source: {{registry: {{allow: minor}}}}
    maintenance: {{triggers: [always: {{}}]}}
    verify: [cosign: {{keyFile: ../cosign.pub}}]
    verifyImages: [cosign: {{keyFile: ../cosign.pub}}]
    writeTo: {{git: {{pullRequest: {{merge: auto}}}}}}
    rollout: {{soak: 1s}}
"""
_OVERLAY = """\
resources:
  - ../base
images:
  - name: {repository}
    newTag: 1.0.0  # the release that production runs
"""
_OVERLAY_FILE, _APPLICATION_FILE = "prod/kustomization.yaml", "apps/cache.yaml"


async def run_git_demo(output: DemoOutput, *, keep: bool = False) -> None:
    require_extra("demo", "rattler", "updater demo git")
    output.heading("Starting a throwaway cluster, a Gitea and an Argo CD")
    output.paragraph(
        "The control plane, the registry, cosign, git, Gitea and Argo CD are real; the first run fetches them. "
        "The node is simulated. Your kubeconfig is not read."
    )
    with (
        sandbox() as box,
        LocalGitea(box.directory / "gitea") as gitea,
        LocalArgoCD(box.directory / "argocd", box.cluster).running(output.paragraph),
    ):
        async with SandboxNamespace.open(box, "shop") as shop:
            repository = shop.release("web", "1.0.0").repository
            web = manifest("Deployment", "web", repository, None, {"replicas": 2})
            chart = f"oci://{_release_chart(shop, '1.0.0').repository}"
            cache = application_manifest(
                "cache", chart, {"path": ".", "targetRevision": "1.0.0"}, shop.namespace
            )
            files = {
                _APPLICATION_FILE: yaml.safe_dump(cache),
                "base/web.yaml": yaml.safe_dump(web),
                "base/kustomization.yaml": "resources:\n  - web.yaml\n",
                _OVERLAY_FILE: _OVERLAY.format(repository=repository),
            }
            url = gitea.create_repository("deploy", files)
            gitea.protect("deploy")
            await _deploy(shop, gitea, url, chart)
            await shop.settled("Deployment", "web")
            output.paragraph(
                "Argo CD has deployed the overlay of web 1.0.0 and the chart cache 1.0.0, from a protected branch."
            )
            await _update_image(output, shop, gitea, url)
            await _update_chart(output, shop, gitea)
            if keep:
                await keep_running(shop, shop.runs[-1], output)
    output.heading("Done. The cluster, the Gitea and the Argo CD are gone.")


async def _deploy(shop: SandboxNamespace, gitea: LocalGitea, url: str, chart: str) -> None:
    for secret in (repository_secret("deploy", gitea, url), chart_repository_secret("cache", chart)):
        await shop.api.create(SECRETS, NAMESPACE, secret)
    for name, path, namespace in (("shop", "prod", shop.namespace), ("apps", "apps", NAMESPACE)):
        await shop.api.create(
            APPLICATIONS, NAMESPACE, application_manifest(name, url, {"path": path}, namespace)
        )
    for name in ("shop", "apps", "cache"):
        await Application(shop.api, name).synced()
    await shop.settled("Deployment", "cache")


def _release_chart(shop: SandboxNamespace, version: str, *, crashes: bool = False) -> ImageRef:
    """With an image of the same version. Each one after the first also has a ConfigMap."""
    image = shop.release("cache", version, fault="CrashLoopBackOff" if crashes else None)
    objects = [manifest("Deployment", "cache", f"{image.repository}:{version}", None, {})]
    objects += [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "cache"}}] * (
        version != "1.0.0"
    )
    archive = package_chart("cache", version, {"templates/cache.yaml": yaml.safe_dump_all(objects)})
    return push_chart(shop.box.registry, "charts/cache", version, archive, shop.box.signer)


async def _update_image(output: DemoOutput, shop: SandboxNamespace, gitea: LocalGitea, url: str) -> None:
    output.heading("1. A signed release arrives while the window is closed, and gets a pull request")
    shop.release("web", "1.1.0")
    write_config(shop, _CONFIG, opens_in=timedelta(seconds=15), url=url, token=gitea.token_file)
    output.paragraph(
        "The config names no file: the updater finds the line through the workload's Application."
    )
    daemon = shop.start("run", "--config", shop.config)
    output.show(await daemon.says("Proposed"))

    output.heading("2. The window opens. It is merged, deployed and judged")
    for outcome in ("Committed", "Updated", "RolledOut"):
        output.show(await daemon.says(outcome))
    checkout = shop.directory / "checkout"
    gitea.git(shop.directory, "clone", url, checkout)
    good = (checkout / _OVERLAY_FILE).read_bytes()
    output.paragraph(f"{_OVERLAY_FILE} is now:")
    for line in good.decode().splitlines():
        output.paragraph(f"  {line}")

    output.heading("3. A signed release crashes")
    shop.release("web", "1.2.0", fault="CrashLoopBackOff")
    for outcome in ("Proposed", "Committed", "Updated", "RolloutFailed"):
        output.show(await daemon.says(outcome, next_version="1.2.0"))

    output.heading("4. It is reverted in Git, and held")
    for outcome in ("Proposed", "Committed", "RolledBack"):
        output.show(await daemon.says(outcome, current_version="1.2.0"))
    output.show(await daemon.says("Held", hold="failed"))
    _check_restored(gitea, checkout, _OVERLAY_FILE, good)
    output.paragraph("The file is back as it was, byte for byte.")


async def _update_chart(output: DemoOutput, shop: SandboxNamespace, gitea: LocalGitea) -> None:
    daemon, checkout = shop.runs[-1], shop.directory / "checkout"
    output.heading("5. A signed chart arrives. It is rendered, its new image is verified, and it goes in")
    _release_chart(shop, "1.1.0")
    output.show(proposed := await daemon.says("Proposed", chart="cache"))
    output.paragraph("The pull request says what it changes:")
    for line in proposed["chart_changes"].splitlines():
        output.paragraph(f"  {line}")
    for outcome in ("Committed", "Updated", "RolledOut"):
        output.show(await daemon.says(outcome, chart="cache"))
    gitea.git(checkout, "pull", "--ff-only")
    good = (checkout / _APPLICATION_FILE).read_bytes()

    output.heading("6. The next chart crashes, and goes back")
    _release_chart(shop, "1.2.0", crashes=True)
    for outcome in ("Committed", "RolloutFailed"):
        output.show(await daemon.says(outcome, chart="cache", next_version="1.2.0"))
    for outcome in ("Committed", "RolledBack"):
        output.show(await daemon.says(outcome, chart="cache", current_version="1.2.0"))
    _check_restored(gitea, checkout, _APPLICATION_FILE, good)
    output.paragraph(f"{_APPLICATION_FILE} has 1.1.0 again. The branch's history:")
    log = gitea.git(checkout, "log", "--no-merges", "--topo-order", "--format=%h %s")
    for line in log.splitlines():
        output.paragraph(f"  {line}")


def _check_restored(gitea: LocalGitea, checkout: Path, file: str, good: bytes) -> None:
    gitea.git(checkout, "pull", "--ff-only")
    if (checkout / file).read_bytes() != good:
        raise CheckError(f"the demo expected {file} to be as before the bad release, and it isn't")
