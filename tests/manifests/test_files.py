import pytest

from tests.manifests.repository import MemoryTree
from updater.manifests.files import Files
from updater.manifests.place import Checkout


@pytest.mark.parametrize(
    ("version", "kind", "field", "is_kept"),
    [
        ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "spec", False),
        ("apiextensions.k8s.io/v1beta1", "CustomResourceDefinition", "spec", False),
        ("v1", "Secret", "stringData", False),
        ("v1", "ConfigMap", "binaryData", False),
        ("v1", "ConfigMap", "image", True),
        ("example.com/v1", "Secret", "data", True),
    ],
)
def test_bulky_fields_of_known_kinds_are_not_kept_in_memory(version, kind, field, is_kept):
    tree = MemoryTree({"a.yaml": f"apiVersion: {version}\nkind: {kind}\n{field}: {{key: value}}\n"})

    [document] = Files(Checkout("deploy", "main", tree)).documents("a.yaml")

    assert (field in document.fields) == is_kept
