import pytest

from updater.model.image import ImageRef
from updater.registry.mirrors import Mirror, read_prefix, upstream_of

MIRRORS = [
    Mirror("harbor.example.com/hub", "docker.io"),
    Mirror("harbor.example.com/hub/acme", "ghcr.io/acme-inc"),
    Mirror("cache.example.com:5000", "quay.io"),
    Mirror("one.example.com/web", "ghcr.io/acme/web"),
]


@pytest.mark.parametrize(
    ("name", "upstream"),
    [
        ("harbor.example.com/hub/library/nginx", "docker.io/library/nginx"),
        ("Harbor.Example.com/hub/nginx", "docker.io/library/nginx"),
        ("harbor.example.com/hub/acme/web", "ghcr.io/acme-inc/web"),
        ("harbor.example.com/hub/acme-labs/web", "docker.io/acme-labs/web"),
        ("harbor.example.com/hub/evil.example.com/web", "docker.io/evil.example.com/web"),
        ("cache.example.com:5000/a/b", "quay.io/a/b"),
        ("one.example.com/web", "ghcr.io/acme/web"),
        ("harbor.example.com/hubris/web", None),
        ("harbor.example.com/hub", None),
        ("cache.example.com/a/b", None),
        ("nginx", None),
    ],
)
def test_the_longest_prefix_of_whole_parts_decides(name, upstream):
    found = upstream_of(MIRRORS, ImageRef(name))
    assert (found and found.full_repository) == upstream


@pytest.mark.parametrize(
    ("text", "prefix"),
    [
        ("Harbor.example.com/hub/", "harbor.example.com/hub"),
        ("registry-1.docker.io", "docker.io"),
        ("localhost:5000",) * 2,
    ],
)
def test_a_prefix_as_people_type_it(text, prefix):
    assert read_prefix(text) == prefix


@pytest.mark.parametrize(
    "text", ["", "hub", "library/nginx", "https://docker.io", "a.io/hub/*", "a.io/web:1", "a.io//b"]
)
def test_what_is_no_prefix_is_refused(text):
    with pytest.raises(ValueError, match="not a registry's host"):
        read_prefix(text)
