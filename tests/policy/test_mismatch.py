import pytest

from updater.config.select import Select
from updater.model.workload import Container, Workload
from updater.policy.selection import mismatches


@pytest.mark.parametrize(
    ("select", "namespace", "expected"),
    [
        ({"names": ["web"], "images": ["docker.io/library/*"], "tags": ["1.*"]}, "shop", []),
        ({"kinds": ["CronJob"], "names": ["!web"]}, "shop", ["select.kinds", "select.names"]),
        ({"namespaces": ["*"]}, "kube-system", ["select.namespaces"]),
        ({"labels": "tier=web", "containers": ["proxy"]}, "shop", ["select.labels", "select.containers"]),
        ({"images": ["redis"], "tags": ["2.*"]}, "shop", ["select.images", "select.tags"]),
    ],
)
def test_it_names_each_field_that_fails_and_agrees_with_the_selection(select, namespace, expected):
    selection = Select.model_validate(select).build([])
    workload, container = Workload("Deployment", namespace, "web"), Container("app", "nginx:1.0")

    assert [each.split()[0] for each in mismatches(selection, workload, container)] == expected
    assert (selection.selects_workload(workload) and selection.selects_container(container)) == (not expected)
