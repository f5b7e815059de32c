import pytest

from updater.model.labels import LabelSelector, selector_text

LABELS = {"tier": "web", "app.kubernetes.io/name": "shop", "shard": "10", "blank": ""}


@pytest.mark.parametrize(
    ("matching", "not_matching"),
    [
        ("tier=web", "tier=Web"),
        ("tier == web, env != dev", "tier=web,tier!=web"),
        ("app.kubernetes.io/name in (shop, cart),tier", "env in (dev)"),
        ("env notin (dev,test)", "tier notin (web)"),
        ("blank", "env"),
        ("!env", "!blank"),
        ("blank=", "env="),
        ("shard>9", "shard<9"),
        ("shard<11", "tier>1"),
    ],
)
def test_selectors_mean_what_they_mean_to_kubectl(matching, not_matching):
    assert LabelSelector.parse(matching).matches(LABELS)
    assert not LabelSelector.parse(not_matching).matches(LABELS)


@pytest.mark.parametrize(
    "text", ["", "tier=web,", "tier: web", "tier=web env=dev", "tier=w*", "tier in web", "=web"]
)
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="is not a label requirement"):
        LabelSelector.parse(text)


def test_an_objects_selector_becomes_a_query():
    terms = [
        {"key": "a", "operator": "In", "values": ["1", "2"]},
        {"key": "b", "operator": "NotIn", "values": ["3"]},
        {"key": "c", "operator": "Exists"},
        {"key": "d", "operator": "DoesNotExist"},
    ]
    query = selector_text({"matchLabels": {"tier": "web"}, "matchExpressions": terms})
    assert query == "tier=web,a in (1,2),b notin (3),c,!d"
