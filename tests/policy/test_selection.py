import pytest

from updater.config.policy import PolicyBlock
from updater.kube.cluster import Cluster
from updater.model.workload import CANARY_LABEL, Container, Workload
from updater.net.cache import SingleFlightCache
from updater.policy.policies import Policies

CONTAINERS = (
    Container("init", "busybox", init=True),
    Container("app", "ghcr.io/acme/shop/web:1.2"),
    Container("proxy", "nginx:1.25"),
)


def policy(select, name="p"):
    block = {"name": name, "mode": "notify", "select": select, "source": "digest", "verify": "unsigned"}
    return PolicyBlock.model_validate(block).build(Cluster(None), SingleFlightCache(), [])


def workload(kind="Deployment", namespace="shop", name="web-1", **labels):
    return Workload(kind, namespace, name, labels=labels, containers=CONTAINERS)


def owned(policies, of, own_pod=None):
    return {
        each.name: [c.name for c in taken] for each, taken in Policies(policies, own_pod).owners(of).items()
    }


@pytest.mark.parametrize(
    ("select", "of", "containers"),
    [
        ({"names": "web-*"}, workload(), "init app proxy"),
        ({"names": ["web-*", "!web-1"]}, workload(), ""),
        ({"names": "*"}, workload(kind="DaemonSet"), ""),
        ({"kinds": "ds"}, workload(kind="DaemonSet"), "init app proxy"),
        ({"namespaces": "*"}, workload(namespace="kube-system"), ""),
        ({"namespaces": "kube-system"}, workload(namespace="kube-system"), "init app proxy"),
        ({"labels": "tier=web,env!=dev"}, workload(tier="web"), "init app proxy"),
        ({"labels": "tier=web,env!=dev"}, workload(tier="web", env="dev"), ""),
        ({"containers": "init"}, workload(), "init"),
        ({"images": "ghcr.io/acme/*"}, workload(), "app"),
        ({"images": "docker.io/library/nginx"}, workload(), "proxy"),
        ({"images": "!nginx"}, workload(), "init app"),
        ({"tags": "!latest"}, workload(), "app proxy"),
        ({"names": "*"}, workload(**{CANARY_LABEL: "uid"}), ""),
        ({"names": "*"}, workload(**{"app.kubernetes.io/name": "kube-image-updater"}), ""),
    ],
)
def test_selection(select, of, containers):
    assert owned([policy(select)], of).get("p", []) == containers.split()


def test_the_first_policy_that_selects_a_container_owns_it():
    policies = [policy({"containers": "app"}, "first"), policy({"names": "*"}, "second")]

    assert owned(policies, workload()) == {"first": ["app"], "second": ["init", "proxy"]}


def test_the_workload_that_we_run_in_is_never_selected():
    own_pod, policies = ("shop", "web-1-5d9c7b-x2x4z"), [policy({"names": "*"})]

    assert not owned(policies, workload(), own_pod)
    assert owned(policies, workload(name="web"), own_pod)
