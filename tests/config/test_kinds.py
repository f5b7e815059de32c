import json
from importlib.resources import files

import pytest
import yaml

from deploy.render import CHART
from tests.cluster.test_chart import POLICY, rendered, rules
from tests.support.custom_kinds import CACHE, CANARY, ROLLOUT, kind_of
from updater.config.kinds import KindBlock
from updater.config.load import load_config
from updater.kube.kinds import shipped_kinds
from updater.model.errors import ConfigError

OTHER = CACHE | {"apiVersion": "other.example.com/v1"}


def config(kinds, selected, **policy):
    always = {"maintenance": {"triggers": [{"always": {}}]}}
    return {
        "version": 1,
        "kinds": kinds,
        "policies": [POLICY | always | {"select": {"kinds": selected}} | policy],
    }


def load(tmp_path, kinds, selected):
    (tmp_path / "c.yaml").write_text(json.dumps(config(kinds, selected), indent=1))
    return load_config(tmp_path / "c.yaml")


@pytest.mark.parametrize(
    ("declared", "word", "expected"),
    [
        ([], "Rollout", ROLLOUT),
        ([], "rollouts.argoproj.io", ROLLOUT),
        ([], "StatefulSet", "StatefulSet"),
        ([], "StatefulSet.apps.kruise.io", "StatefulSet.apps.kruise.io"),
        ([], "prometheuses", "Prometheus.monitoring.coreos.com"),
        ([CACHE | {"kind": "Cluster"}], "Cluster", "Cluster.example.com"),
        ([CACHE | {"kind": "Cluster"}], "Cluster.postgresql.cnpg.io", "Cluster.postgresql.cnpg.io"),
        ([CACHE | {"kind": "Deployment"}], "deployments", "Deployment"),
        ([CACHE, OTHER], "cache.other.example.com", "Cache.other.example.com"),
        ([CACHE | {"kind": "Proxy"}], "proxies", "Proxy.example.com"),
        ([CACHE | {"kind": "Gateway"}], "gateways", "Gateway.example.com"),
        ([CACHE | {"kind": "Redis", "plural": "redis"}], "Redis", "Redis.example.com"),
    ],
)
def test_the_config_and_the_chart_take_a_name_for_the_same_kind(tmp_path, declared, word, expected):
    loaded = load(tmp_path, declared, [word])

    resource = loaded.build_kinds()[expected].resource
    own = (resource.api_version.partition("/")[0], resource.plural)
    assert loaded.scopes == [(expected, None)]
    assert watched(tmp_path, config(declared, word)) == ({own: True} if "." in expected else {})


def watched(tmp_path, values):
    """The custom resources that the chart lets it watch, and whether it may patch each."""
    return {
        (each["apiGroups"][0], each["resources"][0]): "patch" in each["verbs"]
        for each in rules(rendered(tmp_path, config=values))
        if "watch" in each["verbs"]
        and "." in each["apiGroups"][0]
        and each["resources"] != ["updatepolicies"]
    }


def test_the_chart_grants_no_patch_to_a_policy_that_only_notifies(tmp_path):
    assert watched(tmp_path, config([CACHE], ["Rollout"], mode="notify")) == {
        ("argoproj.io", "rollouts"): False
    }


def test_the_admission_policy_covers_requests_on_custom_kinds(tmp_path):
    policies = [
        each
        for each in rendered(tmp_path, config=config([], "Rollout"))
        if each["kind"] == "ValidatingAdmissionPolicy"
    ]

    covered = [
        rule["resources"] for each in policies for rule in each["spec"]["matchConstraints"]["resourceRules"]
    ]
    assert ["rollouts", "rollouts/status"] in covered


def test_each_shipped_kind_is_a_valid_declaration_and_known_to_the_chart():
    entries = yaml.safe_load(files("updater.kube.kinds").joinpath("shipped.yaml").read_text())["kinds"]
    entries = [each for each in entries if kind_of(each).name != CANARY]

    assert [KindBlock.model_validate(each).build() for each in entries] == [
        each for each in shipped_kinds().values() if each.has_images
    ]
    assert yaml.safe_load((CHART / "files/kinds.yaml").read_text())["kinds"] == [
        {key: each[key] for key in ("apiVersion", "kind")} for each in entries
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"current": "status.phase == "}, "kinds[0].current: is not a valid CEL condition: Syntax error"),
        ({"failed": "phase == 'Failed'"}, "undeclared reference to 'phase', at character 1"),
        ({"paused": "1 + 1"}, "gives a value of type int"),
        ({"current": "true || " * 600 + "true"}, "longer than the limit of 4,000"),
        ({"version": "status.version"}, "is not a field under spec"),
        ({"version": "spec..version"}, "is not a field under spec"),
        ({"pods": "app=cache"}, "needs {name}"),
        ({"pods": "app={name},{namespace}"}, "is not a label selector"),
        ({"apiVersion": "v1"}, "is not a CRD's group and version"),
        ({"kind": "cache"}, "is not a kind's name"),
    ],
)
def test_a_bad_value_is_reported_with_its_line(tmp_path, change, message):
    with pytest.raises(ConfigError) as error:
        load(tmp_path, [CACHE | change], ["Cache"])

    line = int(str(error.value).split(":")[1])
    assert message in str(error.value)
    assert f'"{next(iter(change))}"' in (tmp_path / "c.yaml").read_text().splitlines()[line - 1]


@pytest.mark.parametrize(
    ("kinds", "selected", "message"),
    [
        ([CACHE | {"podTemplate": "spec.template"}], "Cache", "give exactly one of images, podTemplate"),
        (
            [CACHE | {"images": {"a": "spec.a", "b": "spec.b"}}],
            "Cache",
            "version needs `images` with exactly one",
        ),
        (
            [CACHE | {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application"}],
            "deploy",
            "can't be declared",
        ),
        ([CACHE, CACHE], "Cache", "is used twice"),
        ([CACHE, OTHER], "Cache", "may be Cache.example.com or Cache.other.example.com"),
        ([], "Rolout", "did you mean 'Rollout'"),
        ([], "Canary", "select its Deployment"),
    ],
)
def test_kinds_that_do_not_fit_together(tmp_path, kinds, selected, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, kinds, selected)
