"""What an UpdatePolicy may say, and the policy that is built from it."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.command import updater
from tests.support.update_policies import CRD, EVERYTHING, OPEN, manifest
from updater.config.crd import as_yaml, spec_schema
from updater.config.delegation import Delegation
from updater.config.update_policy import MAX_PER_NAMESPACE, UpdatePolicy, read_spec
from updater.kube.cluster import Cluster
from updater.model.workload import Container, Workload
from updater.net.cache import SingleFlightCache
from updater.policy.policies import Policies
from updater.policy.readiness import readiness_of

PARENT = {
    "name": "teams",
    "select": {"namespaces": ["team-*"]},
    "delegate": EVERYTHING,
    "source": {"registry": {"allow": "patch"}},
    "maintenance": {"triggers": [{"window": {"days": ["sat"], "start": "02:00", "end": "05:00"}}]},
    "verify": [{"cosign": {"keyFile": "cosign.pub"}}],
}
NOW = datetime(2027, 1, 4, tzinfo=UTC)
JOB = {"cronJob": "smoke"}


def workload(name="web", namespace="team-a", **labels):
    containers = (Container("app", "r.example/web:1.0.0"), Container("envoy", "r.example/envoy:1.0.0"))
    return Workload("Deployment", namespace, name, name, labels=labels, containers=containers)


WEB = workload()


def read(item, created=""):
    return UpdatePolicy.read(
        item | {"metadata": {"namespace": "team-a", "creationTimestamp": created} | item["metadata"]}
    )


def http(url, **more):
    return {"rollout": {"checks": [{"name": "home", "http": {"url": url} | more}]}}


@pytest.fixture
def build(load):
    def build(*items, parents=({},), **top):
        config = load(json.dumps({"version": 1, "policies": [PARENT | each for each in parents]} | top))
        cluster, cache = Cluster(None, config.build_kinds()), SingleFlightCache()
        policies = Policies(config.build_policies(cluster, cache))
        build.delegation = Delegation(config, policies, cluster, cache)
        build.delegation.set("team-a", [read(each, f"{n:04}") for n, each in enumerate(items)])
        return policies

    return build


def owner(policies, of=WEB, container="app"):
    return policies.owner_by_container(of)[container]


def conditions(policies, *workloads):
    found = readiness_of(policies, "team-a", workloads or [WEB])
    return {name.removeprefix("team-a/"): each.condition for name, each in found.items()}


def test_the_stored_definition_is_what_the_models_give():
    assert CRD.read_text() == as_yaml(), "run `make schema`"


def fields(schema, at=""):
    for key, each in schema.get("items", schema).get("properties", {}).items():
        yield f"{at}{key}", each
        yield from fields(each, f"{at}{key}.")


def test_each_field_has_a_description_and_a_new_one_is_a_decision():
    found = dict(fields(spec_schema()))

    assert [name for name, each in found.items() if not each.get("description")] == []
    # If this fails, see that the new key can name no file, address, Secret or other namespace.
    reviewed = """
        select kinds names labels containers images tags charts source registry allow range pattern
        prerelease scheme allowDowngrade static version digest minAge maintenance triggers onError window
        days start end cron duration timezone unhealthy for schedule configMap key always freezes from to
        reason allowCritical group by order rollout timeout soak rollback maxConcurrent canary replicas
        promote approval after maxRestarts onRedeploy before name job cronJob useRelease optional checks
        http url status contains headers every failures noData
    """
    assert {name.rpartition(".")[2] for name in found} == set(reviewed.split())


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"verify": [{"unsigned": {}}]}, "only the administrator's config can set verify"),
        ({"writeTo": {"git": {}}, "baseImage": "x"}, "can set writeTo and baseImage"),
        ({"select": {"namespaces": ["other"]}}, "can set namespaces"),
        ({"select": {"names": ["web"], "managed": True}}, "can set managed"),
        ({"source": {"channel": {"url": "https://example.com"}}}, "can set channel"),
        ({"maintenance": {"triggers": [{"critical": {"url": "https://example.com"}}]}}, "can set critical"),
        ({"maintenance": {"triggers": [{"schedule": {"secret": "s"}}]}}, "can set secret"),
        ({"rollout": {"after": {"policy": "a", "url": "https://example.com"}}}, "can set url"),
        ({"rollout": {"checks": [{"name": "a", "prometheus": {}, "max": 1}]}}, "can set prometheus"),
        (http("http://web/", tokenFile="/etc/hostname"), "can set tokenFile"),
        (http("http://web/", caFile="/etc/hostname"), "can set caFile"),
        *(
            (http(f"http://{host}/"), "only a Service of namespace team-a")
            for host in (
                "web.team-b",
                "{name}.team-b.svc",
                "kubernetes.default.svc",
                "example.com",
                "web.team-a.example.com",
                "web.team-a.svc.example.com",
                "pod.web.team-a",
                "127.0.0.1",
                "2130706433",
                "[::1]",
            )
        ),
        ({"source": {"registry": {"pattern": "(a{300}){300}"}}}, "more than the limit of 1,000"),
        ({"source": {"static": {"version": 1.1}}}, "needs quotes"),
        ({"select": {"names": ["a"] * 51}}, "limit of 50 entries"),
        ({"maintenance": {"triggers": [{"always": {}}] * 11}}, "limit of 10 entries"),
        ({"select": {"names": ["a" * 1001]}}, "limit of 1,000 characters"),
        ({"group": {"by": "a", "order": ["a" * 900] * 20}}, "limit of 16 KiB"),
        ({"maintenence": {}}, "did you mean 'maintenance'"),
        ({"select": {"charts": ["*"]}, "source": {"digest": {}}}, "can't be used with select.charts"),
    ],
)
def test_it_is_refused(spec, words):
    assert words in read_spec(read(manifest(**spec))).problem


@pytest.mark.parametrize(
    "host", ["web", "{name}.{namespace}:80", "web.team-a", "api-{name}.team-a.svc.cluster.local"]
)
def test_a_service_of_its_own_may_be_checked(host):
    assert read_spec(read(manifest(**http(f"http://{host}/ready")))).problem == ""


async def test_it_replaces_what_it_sets_and_keeps_the_rest_and_every_freeze(build):
    freeze = {"from": "2027-01-01", "to": "2027-01-05"}
    own = {"triggers": [{"always": {}}], "freezes": [{"from": "2027-01-07", "to": "2027-01-07"}]}
    rollout = {"soak": "7s", "canary": {"replicas": 2}}
    policies = build(
        manifest(maintenance=own, rollout={"timeout": "9s"}, minAge=0),
        parents=[
            {
                "rollout": rollout,
                "minAge": "3d",
                "maintenance": PARENT["maintenance"]
                | {"freezes": [{"from": "2027-01-06", "to": "2027-01-06"}]},
            }
        ],
        freezes=[freeze],
    )

    found, (parent,) = owner(policies), policies.in_order

    assert (found.name, found.id, found.min_age) == ("team-a/web", "team-a/web@teams", timedelta())
    assert (found.rollout.timeout.seconds, found.rollout.soak.seconds, found.rollout.canary_replicas) == (
        9,
        7,
        2,
    )
    assert (found.source, found.selection) == (parent.source, parent.selection)
    assert found.maintenance.next_fixed_window(NOW) == datetime(2027, 1, 8, tzinfo=UTC)
    assert owner(policies, workload("api")) is owner(policies, workload(namespace="team-b")) is parent


def test_a_team_can_only_add_to_what_the_config_sets(build):
    fixed = {
        "after": "first",
        "approval": True,
        "rollback": True,
        "soak": "5m",
        "maxConcurrent": 2,
        "canary": {"promote": "manual"},
        "before": [{"name": "backup", "job": {"cronJob": "backup"}}],
        "checks": [
            {"name": "home", "http": {"url": "http://probe.example.com"}},
            {"name": "smoke", "job": JOB},
        ],
    }
    own = {
        "after": "api",
        "approval": False,
        "rollback": False,
        "soak": 0,
        "maxConcurrent": "unlimited",
        "canary": {"replicas": 3},
        "before": [
            {"name": "backup", "job": {"cronJob": "mine"}},
            {"name": "again", "job": {"cronJob": "backup"}},
        ],
        "checks": [{"name": "home", "job": JOB}, {"name": "smoke", "http": {"url": "http://web"}}],
    }
    first = {"name": "first", "select": {"names": ["other"]}}
    policies = build(manifest(rollout=own), manifest("api"), parents=[first, {"rollout": fixed}])

    found = owner(policies).rollout

    assert (found.after, found.approval, found.rollback, found.manual_promotion) == (
        ("first", "team-a/api"),
        True,
        True,
        True,
    )
    assert (found.soak, found.canary_replicas) == (timedelta(minutes=5), 3)
    assert [(each.name, each.cron_job) for each in found.before] == [
        ("backup", "backup"),
        ("backup (team)", "mine"),
    ]
    assert [each.name for each in found.checks] == ["home", "smoke (team)"]
    assert [each.job.name for each in found.job_checks] == ["smoke", "home (team)"]
    kept = "policy teams keeps its own approval, canary.promote, maxConcurrent, rollback, soak"
    assert conditions(policies)["web"] == ("Accepted", f"it refines policy teams; {kept}")
    assert owner(policies, workload("api")).is_followed


def test_each_container_keeps_the_parent_that_owns_it(build):
    sidecars = {"name": "sidecars", "select": {"containers": ["envoy"]}, "rollout": {"approval": True}}
    policies = build(manifest(**OPEN), parents=[sidecars, {}])

    assert {each.id: each.rollout.approval for each in policies.owners(WEB)} == {
        "team-a/web@sidecars": True,
        "team-a/web@teams": False,
    }


@pytest.mark.parametrize(
    ("spec", "parent", "reason", "held"),
    [
        (
            {"maintenance": {"triggers": [{"window": {"start": "1:00", "end": "2:00", "timezone": "Mars"}}]}},
            {},
            "Invalid",
            {"web"},
        ),
        ({"select": {"names": ["web"], "labels": "a b c"}}, {}, "Invalid", {"web"}),
        ({"select": {"labels": "a b c"}}, {}, "Invalid", {"web", "api"}),
        ({"select": None}, {}, "Invalid", {"web", "api"}),
        ({"select": {"names": ["web"], "kinds": ["Deploymnt"]}}, {}, "Invalid", {"web"}),
        ({"group": {"by": "a", "order": ["a" * 900] * 20}}, {}, "Invalid", {"web"}),
        ({"rollout": {"after": "nothing"}}, {}, "Invalid", {"web"}),
        ({"rollout": {"after": "team-b/web"}}, {}, "Invalid", {"web"}),
        ({"rollout": {"after": "web"}}, {}, "Invalid", {"web"}),
        (OPEN, {"delegate": ["source"]}, "NotDelegated", {"web"}),
        (OPEN, {"delegate": []}, "NotDelegated", set()),
        ({"minAge": "soon"}, {"delegate": []}, "Invalid", set()),
        ({"select": {"names": ["nothing"]}}, {}, "NoWorkloads", set()),
        ({"select": {"names": ["nothing"]}}, {"delegate": []}, "NotDelegated", set()),
    ],
)
async def test_one_that_is_not_ready_holds_what_it_may_have_meant(build, spec, parent, reason, held):
    policies, workloads = build(manifest(**spec), parents=[parent | OPEN]), [WEB, workload("api")]

    windows = {
        each.name: await owner(policies, each).maintenance.evaluate(each, lambda: NOW) for each in workloads
    }

    assert conditions(policies, *workloads)["web"][0] == reason
    assert {name for name, each in windows.items() if each.trigger is None} == held


async def test_an_invalid_one_keeps_its_checks_or_lets_nothing_pass(build):
    broken = {"minAge": "soon"}
    readable = owner(build(manifest(**http("http://web"), **broken))).rollout.checks
    (unknown,) = owner(build(manifest(**http("http://example.com")))).rollout.checks

    assert [each.name for each in readable] == ["home"]
    assert (await unknown.measure(WEB, 1)).result == "no data"
    assert owner(build(manifest(**broken))).rollout.checks == []


def test_the_oldest_wins_and_the_other_says_so(build):
    policies = build(
        manifest("zebra", select={"containers": ["app"], "names": ["web"]}),
        manifest("all", select={"names": ["*"]}),
        manifest("none", select={"names": ["web"]}),
    )

    assert [each.name for each in policies.owners(WEB)] == ["team-a/zebra", "team-a/all"]
    found = conditions(policies)
    assert found["zebra"] == ("Accepted", "it refines policy teams")
    assert (found["all"][0], "older UpdatePolicy team-a/zebra wins" in found["all"][1]) == ("Accepted", True)
    assert (found["none"][0], "team-a/zebra" in found["none"][1]) == ("NoWorkloads", True)


def test_a_change_leaves_the_others_the_same_objects(build):
    policies, api = build(manifest(), manifest("api")), workload("api")
    has_changed = [policies.change_detector(each) for each in (WEB, api)]

    build.delegation.set("team-a", [read(manifest(**OPEN), "0000"), read(manifest("api"), "0001")])

    assert [each() for each in has_changed] == [True, False]


def test_one_beyond_the_limit_holds_what_no_older_one_has(build):
    names = [f"w{n}" for n in range(MAX_PER_NAMESPACE + 1)]
    policies = build(*map(manifest, names))

    assert not owner(policies, workload(names[-2])).problem
    assert "more than the limit of 200" in owner(policies, workload(names[-1])).problem


@pytest.fixture
def files(tmp_path, load):
    load(json.dumps({"version": 1, "policies": [PARENT | {"delegate": ["maintenance"]}]}))

    def write(spec):
        head = (
            "apiVersion: kube-image-updater.io/v1alpha1\nkind: UpdatePolicy\nmetadata: {name: web}\nspec:\n"
        )
        (tmp_path / "p.yaml").write_text(head + "".join(f"  {line}\n" for line in spec.splitlines()))
        return "--config", tmp_path / "c.yaml", "-f", tmp_path / "p.yaml", "-n", "team-a"

    return write


def test_check_draws_its_window_as_kubectl_would_read_it(files):
    flags = files(
        "select: {names: [web]}\nmaintenance:\n  triggers: [window: {start: 22:00, end: 23:00}]\n"
        "  freezes: [{from: 2027-01-01, to: 2027-01-02}]"
    )

    shown = updater("check", *flags).stdout

    assert "UpdatePolicy team-a/web is valid" in shown
    assert ("daily 22:00-23:00 UTC" in shown, "policy teams" in shown) == (True, True)
    assert "without --config" in updater("check", *flags[2:]).stderr
    assert "take it with -f" in updater("check", "--config", flags[3], status=2).stderr


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("select: {names: web}", "Invalid: spec.select.names: needs a list"),
        (
            "select: {names: [web]}\nmaintenance: {triggers: [always: ]}",
            "triggers[0].always: needs keys and values",
        ),
        ("select: {names: [web]}\nminAge: 1d", "NotDelegated: policy teams doesn't delegate minAge"),
        ('select: {names: [web]}\nrollout: {rollback: "false"}', 'must be one of "auto", true, false'),
        ("maintenance: {triggers: [always: {}]}", "spec.select: is required"),
    ],
)
def test_check_refuses_what_the_cluster_would(files, spec, words):
    assert words in updater("check", *files(spec), status=2).stderr


def test_a_team_cannot_shorten_the_soak_that_a_later_wave_relies_on(build):
    later = {"name": "prod", "select": {"namespaces": ["prod"]}, "rollout": {"after": "teams"}}

    soaks = [
        owner(
            build(manifest(rollout={"soak": "1s"}), parents=[{"rollout": {"soak": "1h"}}, *more])
        ).rollout.soak
        for more in ([], [later])
    ]

    assert soaks == [timedelta(seconds=1), timedelta(hours=1)]


def test_a_team_cannot_put_off_the_verdict_if_the_config_asks_for_rollbacks(build):
    own = manifest(rollout={"timeout": "3650d", "maxRestarts": 1000})

    found = [owner(build(own, parents=[{"rollout": each}])).rollout for each in ({"rollback": True}, {})]

    assert [(each.timeout.days, each.max_restarts) for each in found] == [(0, 3), (3650, 1000)]


@pytest.mark.parametrize(
    "broken", [{"charts": ["bitnami/web"]}, {"kinds": ["HelmRelease"]}, {"charts": ["a, b"]}]
)
def test_a_broken_selector_for_charts_still_holds_them(build, broken):
    charts = {"select": {"charts": ["*"]}, "verifyImages": [{"unsigned": {}}]}

    policies = build(manifest(select={"names": ["web"]} | broken), parents=[charts])

    (team,) = policies.teams_in("team-a").values()
    assert (
        "HelmRelease" in team.selection.kinds,
        [bool(each.problem) for each in team.refined.values()],
    ) == (True, [True])


@pytest.mark.parametrize(
    ("select", "is_skipped"), [({"names": ["web"]}, True), ({"containers": ["app"]}, False)]
)
def test_a_teams_fixed_version_reaches_no_sidecar(build, select, is_skipped):
    own = manifest(select=select, source={"static": {"version": "1.4.2"}})

    policies = build(own, parents=[{"select": {"images": ["r.example/*"]}}])

    assert bool(owner(policies).reason_to_skip(WEB)) == is_skipped


@pytest.mark.parametrize(
    ("change", "words"),
    [({"rollout": {"approval": True}}, "under spec?"), ({"kind": "Updatepolicy"}, "kind: UpdatePolicy")],
)
def test_check_refuses_a_mistake_outside_the_spec(change, words):
    assert words in updater("check", "-f", "-", stdin=json.dumps(manifest() | change), status=2).stderr
