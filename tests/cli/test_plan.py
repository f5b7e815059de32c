import json

import pytest
import yaml

from tests.support.command import on_a_terminal, updater
from tests.support.custom_kinds import ROLLOUT, manifest, template
from updater.kube.manifests import read_workloads
from updater.model.errors import ConfigError

OPEN, CLOSED = "2026-06-06T01:00:00+02:00", "2026-06-01T12:00:00Z"


def deployment(name, image="web:1", **metadata):
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, **metadata},
        "spec": {"template": {"spec": {"containers": [{"name": "app", "image": image}]}}},
    }


@pytest.fixture(scope="module")
def shop(registry, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plan")
    for tag in ("1.2.0", "1.3.0", "2.0.0"):
        registry.push("plan/web", tag)
    (folder / "c.yaml").write_text(f"""
        version: 1
        namespaces: shop
        registries: {{host: "{registry.host}", plainHttp: true}}
        policies:
          - name: weekend
            select: {{names: "*"}}
            source: registry
            maintenance: {{triggers: {{window: {{days: fri, start: 22:00, end: 4:00}}}}}}
            verify: unsigned
    """)
    images = {"web": "web:1.2.0", "current": "web:2.0.0", "floating": "web", "gone": "gone:1.0.0"}
    items = [
        deployment(name, f"{registry.host}/plan/{image}", namespace="shop") for name, image in images.items()
    ]
    (folder / "m.yaml").write_text(yaml.safe_dump_all(items))
    return "plan", "--config", folder / "c.yaml", "-f", folder / "m.yaml"


def records(*arguments, **options):
    return {each["name"]: each for each in json.loads(updater(*arguments, "-o", "json", **options).stdout)}


def test_in_the_window_each_container_has_its_outcome(shop, registry):
    found = records(*shop, "--at", OPEN)
    assert {name: each["outcome"] for name, each in found.items()} == {
        "web": "WouldUpdate",
        "current": "NoNewVersion",
        "floating": "Skipped",
        "gone": "CheckFailed",
    }
    assert found["web"]["image"].startswith(f"{registry.host}/plan/web:1.3.0@sha256:")
    assert (found["web"]["trigger"], found["web"]["policy"]) == ("window", "weekend")


def test_outside_it_the_plan_says_what_waits_and_until_when(shop):
    found = records(*shop, "--at", CLOSED)
    assert found["web"]["outcome"] == "MaintenanceNotTriggered"
    assert (found["web"]["next_window"], found["web"]["next_version"]) == ("2026-06-05T22:00:00Z", "1.3.0")
    assert found["gone"]["pending"] == "CheckFailed"


def test_a_pipe_gets_each_row_on_one_line_with_its_reason(shop):
    lines = updater(*shop, "--at", OPEN).stdout.splitlines()
    [row] = [each for each in lines if "Deployment/web" in each]
    assert "plan/web  1.2.0 -> 1.3.0  (policy weekend)  shop: Deployment/web  WouldUpdate" in row
    assert "2.0.0 is beyond allow: minor" in row
    assert lines[0] == "4 workloads: 1 problem, 1 available, 1 skipped, 1 current"
    assert lines.index("PROBLEMS") < lines.index(row) < lines.index("CURRENT")


def test_it_counts_the_workloads_that_no_policy_selects(shop):
    job = {"jobTemplate": {"spec": deployment("report")["spec"]}}
    other = deployment("report", namespace="shop") | {
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "spec": job,
    }
    config = shop[2].with_name("deployments.yaml")
    config.write_text(shop[2].read_text().replace('names: "*"', "kinds: Deployment"))

    shown = updater("plan", "--config", config, *shop[3:], "-f", "-", stdin=yaml.safe_dump(other)).stdout

    assert "1 workload not selected by any policy, such as CronJob shop/report" in shown


def test_manifests_of_custom_kinds_are_planned_or_named(shop, registry):
    image = f"{registry.host}/plan/web:1.2.0"
    items = [
        manifest(ROLLOUT, "front", {"template": template("front", image)}, namespace="shop"),
        manifest("Prometheus.monitoring.coreos.com", "main", {"image": image}, namespace="shop"),
    ]
    config = shop[2].with_name("rollouts.yaml")
    config.write_text(shop[2].read_text().replace('names: "*"', "kinds: Rollout"))
    arguments, piped = ("plan", "--config", config, "-f", "-", "--at", OPEN), yaml.safe_dump_all(items)

    [found] = records(*arguments, stdin=piped).values()

    assert (found["kind"], found["api_group"], found["next_version"]) == ("Rollout", "argoproj.io", "1.3.0")
    assert "select.kinds had Prometheus" in " ".join(updater(*arguments, stdin=piped).stdout.split())


@pytest.mark.parametrize("columns", [80, 140])
def test_it_fits_the_terminal_and_cuts_nothing(shop, columns):
    lines = on_a_terminal(columns, *shop, "--at", CLOSED)
    # A command's path is as long as the test's folder, and is never broken.
    assert max(len(line) for line in lines if "--config" not in line) <= columns
    assert "2.0.0 is beyond allow: minor" in " ".join(" ".join(lines).split())
    assert sum("2026-06-05T22:00:00Z" in line for line in lines) == 1


def test_manifests_without_a_namespace_need_the_flag(shop, registry):
    piped = {"stdin": yaml.safe_dump(deployment("web", f"{registry.host}/plan/web:1.2.0"))}
    run = updater(*shop[:-1], "-", **piped)
    assert run.stdout == "No policy selects any container.\n"
    assert "pass --namespace" in run.stderr
    assert records(*shop[:-1], "-", "-n", "shop", **piped)["web"]["next_version"] == "1.3.0"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--at", "friday"], "--at: 'friday' is not an RFC 3339 time"),
        (["--at", "9999-12-31T23:00:00Z"], "--at: the year"),
        (["-o", "xml"], "'table', 'json'"),
        (["-f", "gone.yaml"], "can't read gone.yaml"),
    ],
)
def test_bad_usage_exits_2(shop, flags, words):
    assert words in updater(*shop, *flags, status=2).stderr


def test_a_folder_may_hold_lists_json_and_other_kinds(tmp_path):
    (tmp_path / "deep.yaml").mkdir()
    listed = {"kind": "List", "items": [deployment("listed", namespace="shop")]}
    (tmp_path / "deep.yaml/list.json").write_text(json.dumps(listed, indent="\t"))
    foreign = deployment("foreign") | {"apiVersion": "example.com/v1"}
    text = yaml.safe_dump_all([None, foreign, deployment("plain")]) + "---\nkind: Rule\nenum: [=]\n"
    (tmp_path / "web.yml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "README.md").write_text("{{")

    found = [(each.namespace, each.name) for each in read_workloads([tmp_path])]

    assert found == [("shop", "listed"), ("default", "plain")]


def test_the_rest_of_a_folder_is_planned_and_each_problem_is_named(tmp_path):
    files = {
        "a.yaml": yaml.safe_dump(deployment("web")).replace("\n", "\t\n"),
        "b.yaml": yaml.safe_dump(deployment("web")),
        "broken.yaml": "name: {{ .Values.name }}",
        "old.yaml": yaml.safe_dump(deployment("old") | {"apiVersion": "extensions/v1beta1"}),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    warnings = []

    assert [each.name for each in read_workloads([tmp_path], warn=warnings.append)] == ["web"]
    assert [[name for name in files if name in each] for each in warnings] == [
        ["a.yaml", "b.yaml"],
        ["broken.yaml"],
        ["old.yaml"],
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("kind: Service\n\tname: a", "m.yaml:2: invalid YAML"),
        ("name: {{ .Values.name }}", "render a template first"),
        ("\x00", "is not YAML text"),
        pytest.param("[" * 100_000, "nested too deeply", id="nesting"),
        (
            "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)),
            "expand too far",
        ),
        ("&a {items: [*a]}", "expand too far"),
        ("kind: Deployment\nmetadata: {name: web}", "Deployment web lacks the field 'spec'"),
        (
            yaml.safe_dump(deployment("web", labels={"version": 1.1})),
            "Deployment web has a field of the wrong type",
        ),
        (yaml.safe_dump(deployment("web", namespace=7)), "wrong type"),
        (yaml.safe_dump(deployment("web", labels={7: "web"})), "wrong type"),
    ],
)
def test_a_broken_manifest_is_named(tmp_path, text, words):
    (tmp_path / "m.yaml").write_text(text)
    with pytest.raises(ConfigError, match=words):
        list(read_workloads([tmp_path / "m.yaml"]))


@pytest.mark.parametrize("source", ["registry", "digest", {"registry": {"scheme": "semver"}}])
def test_the_lines_that_it_suggests_for_commit_tags_lead_to_an_update(registry, tmp_path, source):
    old = registry.push("plan/commits", "main-3f2a9c1", created="2024-01-01T00:00:00Z")
    new = registry.push("plan/commits", "main-0e1d2c3", created="2024-01-02T00:00:00Z")
    policy = {
        "name": "dev",
        "select": {"names": "*"},
        "source": source,
        "mode": "notify",
        "verify": "unsigned",
    }
    config = {"version": 1, "registries": {"host": registry.host, "plainHttp": True}, "policies": [policy]}
    (tmp_path / "m.yaml").write_text(yaml.safe_dump(deployment("web", str(old), namespace="shop")))
    (tmp_path / "c.yaml").write_text(json.dumps(config))
    command = "plan", "--config", tmp_path / "c.yaml", "-f", tmp_path / "m.yaml"

    policy |= yaml.safe_load(updater(*command).stdout.partition("containers:\n")[2])

    assert policy["source"] == {"registry": {"scheme": "newest", "pattern": "main-[0-9a-f]{7}"}}
    (tmp_path / "c.yaml").write_text(json.dumps(config))
    assert records(*command)["web"]["image"] == str(new)
