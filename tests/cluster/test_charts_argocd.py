"""Charts that the real Argo CD deploys, with their versions patched in the Application."""

import json
from itertools import groupby

import pytest
import yaml

from tests.support.applications import LATER_WAVE, NO_RETRIES, status_shows
from tests.support.charts import CRASH, crd, job, templates, workload
from tests.support.gitops import actions
from tests.support.scene import VOLUME, closed
from updater.sandbox.processes import until

VALUES_TEMPLATE = "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"


async def deployed(scene, repo, source, kind="Deployment", **spec):
    app = await repo.application("shop", source, **spec)
    await scene.settled(kind, "web")
    return app


async def version_of(app):
    return (await app.get())["spec"]["source"]["targetRevision"]


async def plan(scene):
    [record] = json.loads(await scene.command("plan", "--config", scene.config, "-o", "json"))
    return record


@pytest.mark.story
async def test_a_signed_chart_goes_in_and_a_crashing_one_goes_back(scene, repo, shop):
    shop.push("1.0.0")
    app = await deployed(scene, repo, await shop.oci_source(repo))
    good = shop.push("1.1.0")
    shop.configure(verify=scene.policy()["verify"])
    daemon = scene.daemon()

    done = await daemon.says("RolledOut")

    assert {
        key: done[key] for key in ("kind", "name", "chart", "current_version", "next_version", "image")
    } == {
        "kind": "Application",
        "name": app.name,
        "chart": "shop",
        "current_version": "1.0.0",
        "next_version": "1.1.0",
        "image": str(good),
    }
    shop.push("1.2.0", fault=CRASH)
    await daemon.says("Held", hold="failed")
    await daemon.says("RolledBack")
    assert actions(daemon) == ["Updated", "RolledOut", "Updated", "RolloutFailed", "RolledBack"]
    assert await version_of(app) == "1.1.0"
    await app.synced()
    assert (await scene.settled("Deployment", "web")).image_of("app").endswith(":1.1.0")


async def test_a_registry_that_argo_cd_names_without_a_scheme(scene, repo, shop):
    shop.push("1.0.0")
    async with shop.with_tls(f"http://{scene.box.registry.host}") as front:
        url = f"{front.host}/{scene.namespace}/charts"
        await shop.register(repo, url, enableOCI="true", insecure="true")
        app = await deployed(scene, repo, shop.source() | {"repoURL": url})
        shop.push("1.1.0+build.7", templates(web=workload("web", shop.image("1.1.0"))))
        shop.configure(verify=scene.policy()["verify"])

        await scene.daemon().says("RolledOut")

    assert await version_of(app) == "1.1.0+build.7"


async def test_nothing_is_written_unless_the_chart_and_each_new_image_pass(scene, repo, shop):
    shop.push("1.0.0", signed=False)
    app = await deployed(scene, repo, await shop.oci_source(repo))
    shop.configure(verify=scene.policy()["verify"], platforms=["linux/amd64"])
    web = templates(web=workload("web", await scene.image("Deployment", "web")))

    async def refusal():
        record = await plan(scene)
        return record["outcome"], record.get("hold"), record["reason"]

    shop.push("1.1.0", is_signed=False)
    assert (await refusal())[:2] == ("ImageNotTrusted", None)
    shop.push("1.2.0", web | templates(job=job(shop.image("1", "tool", signed=False), "pre-upgrade")))
    outcome, _, reason = await refusal()
    assert (outcome, "1.2.0 brings the image" in reason, "/tool:1, which is not trusted" in reason) == (
        "ImageNotTrusted",
        True,
        True,
    )
    shop.push("1.3.0", platforms=["linux/arm64"])
    assert (await refusal())[:2] == ("Held", "platform")
    shop.push("1.4.0", web | templates(more='{{ required "set a password" .Values.password }}'))
    _, hold, reason = await refusal()
    assert (hold, "set a password" in reason) == ("render", True)
    await scene.once()
    assert await version_of(app) == "1.0.0"

    # The unsigned image that runs already is not new.
    shop.push("1.5.0", web)
    assert (await refusal())[0] == "WouldUpdate"


async def test_a_block_on_an_image_holds_the_chart_and_takes_it_back(scene, repo, shop):
    shop.publish("1.0.0")
    app = await deployed(scene, repo, shop.source())
    shop.publish("1.1.0")
    shop.configure()
    daemon = scene.daemon()
    await daemon.says("RolledOut")

    await scene.ask("block", await scene.image("Deployment", "web"), "--rollback", "--reason=a leak")

    await daemon.says("RolledBack", reason_code="Blocked")
    await daemon.says("Held", reason_code="ImageBlocked")
    assert await version_of(app) == "1.0.0"


async def test_plan_and_explain_show_what_changes_and_no_secret(scene, repo, shop):
    group, old = f"{scene.namespace}.example.com", shop.image("1.0.0", "cache")
    repository = shop.image("1.0.0").rpartition(":")[0]
    shop.image("2.0.0")

    def files(values, verbs, password, description, **more):
        head = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "reader"}}
        role = head | {"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": verbs}]}
        data = {"own": password, "given": "{{ .Values.token }}"}
        secret = yaml.safe_dump(
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": data}
        )
        return templates(
            web=workload("web", VALUES_TEMPLATE), role=yaml.safe_dump(role), secret=secret, **more
        ) | {
            "values.yaml": yaml.safe_dump(
                {"image": {"repository": repository, "tag": ""}, "token": ""} | values
            ),
            "crds/widgets.yaml": crd(group, description),
        }

    first = files(
        {"legacy": {"mode": "a"}}, ["get"], "hunter-one", "one", cache=workload("cache", old), map=LATER_WAVE
    )
    shop.publish("1.0.0", first, {"appVersion": "1.0.0"})
    values = {"image": {"tag": "1.0.0"}, "legacy": {"mode": "b"}, "token": "hunter-own"}
    app = await deployed(scene, repo, shop.source(valuesObject=values))
    more = {
        "cache": workload("cache", shop.image("1.1.0", "cache")),
        "queue": workload("queue", queue := shop.image("3", "queue")),
    }
    shop.publish("1.1.0", files({}, ["get", "delete"], "hunter-two", "two", **more), {"appVersion": "2.0.0"})
    shop.configure(maintenance=closed())
    pinned = f"pinned values keep {repository} at 1.0.0, which is older than the chart's own 2.0.0"

    record = await plan(scene)

    assert record["chart_changes"].splitlines() == [
        f"image {old.rpartition(':')[0]}: 1.0.0 → 1.1.0",
        f"image added: {queue}",
        "added: Deployment queue",
        "removed: ConfigMap later",
        "changed: Deployment cache, Secret login",
        f"CRDs changed: widgets.{group}",
        "RBAC: Role reader gains delete pods",
        "values that the release sets and the chart no longer has: legacy",
        pinned,
    ]
    assert pinned in record["reason"]
    for command in (["plan"], ["explain", f"app/{app.name}", "-n", "argocd"]):
        text = await scene.command(*command, "--config", scene.config, COLUMNS="400")
        assert (
            [each for each in record["chart_changes"].splitlines() if each not in text],
            "hunter" in text,
        ) == ([], False)


@pytest.mark.parametrize(
    ("why", "rollback"), [("CRD", "auto"), ("hook", "auto"), ("volume", "auto"), ("CRD", True)]
)
async def test_auto_keeps_a_failed_version_that_may_have_changed_data(scene, repo, shop, why, rollback):
    kind, spec = (
        ("StatefulSet", {"volumeClaimTemplates": [VOLUME]}) if why == "volume" else ("Deployment", {})
    )

    def files(version, **image):
        more = {
            "CRD": {"crds/widgets.yaml": crd(f"{scene.namespace}.example.com", version)},
            "hook": templates(job=job(shop.image(version, "tool"), "pre-upgrade")),
        }
        return templates(web=workload("web", shop.image(version, **image), kind, **spec)) | more.get(why, {})

    shop.publish("1.0.0", files("1.0.0"))
    app = await deployed(scene, repo, shop.source(), kind)
    shop.publish("1.1.0", files("1.1.0", fault=CRASH))
    shop.configure(rollout={"rollback": rollback})
    daemon = scene.daemon()

    failed = await daemon.says("RolloutFailed")

    if rollback == "auto":
        assert (failed["unresolved"], why in failed["reason"], await version_of(app)) == (
            "not-rolled-back",
            True,
            "1.1.0",
        )
        await status_shows(scene, "Failed, not rolled back")
        await scene.ask("rollback", f"application/{app.name}", "-n", "argocd")
    await daemon.says("RolledBack")
    assert await version_of(app) == "1.0.0"

    async def is_healthy():
        pods = await scene.pods(kind, "web")
        return pods and all(pod.ready and pod.image_of("app").endswith(":1.0.0") for pod in pods)

    await until(is_healthy, "the old pods")


async def test_a_test_hook_and_a_volume_that_is_left_alone_do_not_keep_it(scene, repo, shop):
    same = templates(
        db=workload("db", shop.image("1", "db"), "StatefulSet", volumeClaimTemplates=[VOLUME]),
        test=job(shop.image("1", "tool"), "test"),
        later=LATER_WAVE,
    )
    shop.publish("1.0.0", same | templates(web=workload("web", shop.image("1.0.0"))))
    app = await deployed(scene, repo, shop.source())
    shop.publish("1.1.0", same | templates(web=workload("web", shop.image("1.1.0", fault=CRASH))))
    shop.configure()
    daemon = scene.daemon()

    await daemon.says("RolledBack")

    # Argo CD's own write of the operation may overwrite ours, which is then repeated.
    outcomes = [outcome for outcome, _ in groupby(actions(daemon))]
    assert outcomes == ["Updated", "RolloutFailed", "SyncTerminated", "RolledBack"]
    assert await version_of(app) == "1.0.0"


async def test_a_sync_that_the_api_server_refuses_is_a_failure(scene, repo, shop):
    shop.publish("1.0.0")
    app = await deployed(scene, repo, shop.source(), syncPolicy=NO_RETRIES)
    shop.publish("1.1.0", templates(web=workload("web", shop.image("1.1.0"), replicas=-1)))
    shop.configure()
    daemon = scene.daemon()

    assert "replicas" in (await daemon.says("RolloutFailed", reason_code="SyncFailed"))["reason"]

    await daemon.says("RolledBack")
    assert await version_of(app) == "1.0.0"

    await status_shows(scene, "Release failed")
    await scene.ask("retry", f"app/{app.name}", "-n", "argocd")

    assert (
        f"argocd app sync {app.name}" in (await daemon.says("Held", reason_code="SyncNotRetried"))["reason"]
    )
    await status_shows(scene, "won't sync this version again")
    await app.sync_by_hand()
    await until(lambda: len(daemon.records("RolloutFailed")) == 2, "the retry's own sync")


async def test_a_revert_to_a_version_that_is_gone_is_a_problem_and_no_rollback(scene, repo, shop):
    old = shop.push("1.0.0")
    await deployed(scene, repo, await shop.oci_source(repo))
    scene.box.registry.request("DELETE", f"{old.path}/manifests/{old.digest}")
    shop.push("1.1.0", fault=CRASH)
    shop.configure()
    daemon = scene.daemon()

    stalled = await daemon.says("RolloutStalled", reason_code="RevertWaits")

    assert "failed to resolve revision" in stalled["reason"]
    assert daemon.records("RolledBack") == []


async def test_a_rollback_names_what_argo_cd_does_not_prune(scene, repo, shop):
    shop.publish("1.0.0")
    await deployed(scene, repo, shop.source(), syncPolicy={"automated": {}})
    queue = workload("queue", shop.image("1", "queue", fault=CRASH))
    shop.publish("1.1.0", templates(web=workload("web", shop.image("1.1.0")), queue=queue))
    shop.configure()

    assert "it keeps Deployment queue" in (await scene.daemon().says("RolledBack"))["reason"]


@pytest.mark.parametrize("is_reported", [True, False])
async def test_an_image_whose_tag_moves_before_the_pull_fails_the_chart(scene, repo, shop, box, is_reported):
    shop.publish("1.0.0")
    app = await deployed(scene, repo, shop.source())
    await app.patch({"spec": {"syncPolicy": None}})
    shop.publish("1.1.0")
    shop.configure()
    assert "will need a person" in (await scene.once()).records("Updated")[0]["reason"]
    moved = scene.release("web", "1.1.0", signed=False)
    if not is_reported:
        del box.registry.digests[moved.path, "1.1.0"]
    await app.patch({"spec": {"syncPolicy": {"automated": {}}}})
    daemon = scene.daemon()

    assert moved.digest in (await daemon.says("RolloutFailed", reason_code="WrongDigest"))["reason"]

    await daemon.says("RolledBack")


async def test_an_image_that_only_the_deployers_render_has_is_verified_too(scene, repo, shop):
    shop.publish("1.0.0")
    app = await deployed(scene, repo, shop.source())
    await app.patch({"spec": {"syncPolicy": None}})
    chosen = f"{{{{ .Values.image | default `{shop.image('1.1.0')}` }}}}"
    shop.publish("1.1.0", templates(web=workload("web", chosen)))
    shop.configure()
    await scene.once()
    helm = {"valuesObject": {"image": shop.image("9", signed=False)}}
    await app.patch({"spec": {"syncPolicy": {"automated": {}}, "source": {"helm": helm}}})

    assert "the render didn't show" in (await scene.daemon().says("RolloutFailed"))["reason"]


async def test_a_workload_that_was_failing_and_is_left_alone_does_not_fail_the_chart(scene, repo, shop):
    sick = templates(sick=workload("sick", shop.image("1", "sick", fault=CRASH)))
    shop.publish("1.0.0", sick | templates(web=workload("web", shop.image("1.0.0"))))
    await deployed(scene, repo, shop.source())

    async def is_crashing():
        return any(pod.containers[0].restarts > 1 for pod in await scene.pods("Deployment", "sick"))

    await until(is_crashing)
    shop.publish("1.1.0", sick | templates(web=workload("web", shop.image("1.1.0"))))
    shop.configure()

    daemon = scene.daemon()

    assert "sick was unhealthy before" in (await daemon.says("RolledOut"))["reason"]
    await daemon.says("NoNewVersion", current_version="1.1.0")
    assert [each for each in daemon.records() if "crash loop" in each.get("reason", "")] == []


async def test_two_charts_of_one_application_take_turns(scene, repo, shop):
    for version in ("1.0.0", "1.1.0"):
        shop.publish(version)
        shop.publish(version, templates(db=workload("db", shop.image(version, "db"))), name="db")
    app = await deployed(scene, repo, [shop.source(), shop.source(name="db")])
    shop.configure()
    daemon = scene.daemon()

    await daemon.says("RolledOut", chart="db")

    assert [(each["outcome"], each["chart"]) for each in daemon.records(event="action")] == [
        ("Updated", "shop"),
        ("RolledOut", "shop"),
        ("Updated", "db"),
        ("RolledOut", "db"),
    ]
    assert [each["targetRevision"] for each in (await app.get())["spec"]["sources"]] == ["1.1.0", "1.1.0"]


async def test_a_range_and_an_application_of_another_tool_are_skipped(scene, repo, shop):
    shop.publish("1.0.0")
    app = await deployed(scene, repo, shop.source("1.0.x"))
    shop.publish("1.1.0")
    shop.configure()

    record = await plan(scene)
    assert (record["outcome"], record["current_version"], "range" in record["reason"]) == (
        "Skipped",
        "1.0.0",
        True,
    )

    marks = {"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}
    await app.patch({"metadata": marks, "spec": {"source": {"targetRevision": "1.0.0"}}})
    record = await plan(scene)
    assert (record["outcome"], "managed by Flux" in record["reason"]) == ("Skipped", True)


async def test_a_persons_undo_holds_the_version_until_a_retry(scene, repo, shop):
    shop.publish("1.0.0")
    app = await deployed(scene, repo, shop.source())
    shop.publish("1.1.0")
    shop.configure(rollout={"approval": True})
    daemon, target = scene.daemon(), (f"app/{app.name}", "-n", "argocd")
    await scene.ledger_says(lambda state: state.entry.offered)
    await scene.ask("approve", *target, "--wait")

    await app.patch({"spec": {"source": {"targetRevision": "1.0.0"}}})

    await daemon.says("Held", hold="reverted")
    await status_shows(scene, "someone took the release back")
    await scene.ask("retry", *target)
    await status_shows(scene, "For a person to approve")
    [row] = json.loads(await scene.command("status", "-o", "json", f"--updater-namespace={scene.namespace}"))
    assert (row["chart"], row["next_version"], "container" in row) == ("shop", "1.1.0", False)


async def test_a_chart_and_an_image_of_its_workload_take_turns_and_neither_is_an_undo(scene, repo, shop):
    shop.publish("1.0.0")
    await deployed(scene, repo, shop.source())
    shop.image("1.0.1")
    images = scene.policy(
        select={"namespaces": [scene.namespace], "managed": True},
        source={"registry": {"allow": "patch"}},
        rollout={"soak": "6s"},
    )
    shop.configure(images, rollout={"soak": "6s"})
    daemon = scene.daemon()
    await daemon.says("Updated", policy="test")
    shop.publish("1.1.0")
    await daemon.says("Updated", policy="charts")
    shop.image("1.1.1")

    await daemon.says("RolledOut", next_version="1.1.1")

    assert [(each["outcome"], each["next_version"]) for each in daemon.records(event="action")] == [
        (outcome, version) for version in ("1.0.1", "1.1.0", "1.1.1") for outcome in ("Updated", "RolledOut")
    ]
    assert {
        each["policy"] for each in daemon.records("Held", hold="rollout") if "same pods" in each["reason"]
    } == {"charts", "test"}
    assert [each.entry.holds.reverted for each in (await scene.ledger()).states()] == [(), ()]
