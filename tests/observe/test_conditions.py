import pytest

from updater.model.errors import ConfigError
from updater.observe.conditions import Condition, Field

ITEM = {
    "spec": {"replicas": 0, "paused": False, "query": "a=b", "gone": None, "ports": []},
    "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
}


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("{.status.phase}", True),
        ("{.spec.replicas}", True),
        ("{.spec.missing}", False),
        ("{.spec.gone}", False),
        ("{.spec.ports[0]}", False),
        ("{.status.phase}=Running", True),
        ("'{.status.phase}' == 'Running'", True),
        ("status.phase=Pending", False),
        ("{.status.phase}!=Running", False),
        ("{.spec.missing}!=x", True),
        ("{.spec.missing}=", True),
        ("{.spec.paused}=false", True),
        ("{.spec.query}=a=b", True),
        ('{.status.conditions[?(@.type=="Ready")].status}=True', True),
        ('.status.conditions[?(@.type!="Ready")].status=True', False),
    ],
)
def test_a_condition_compares_the_text_of_a_field(text, holds):
    assert Condition.parse(text).holds(ITEM) is holds


@pytest.mark.parametrize("text", ["", "=a", "{.a", "{a}", "{.spec.replicas}>1", "{.a}!b"])
def test_a_malformed_condition_is_refused(text):
    with pytest.raises(ConfigError):
        Condition.parse(text)


def test_the_hint_for_a_bad_path_names_a_real_field() -> None:
    with pytest.raises(ConfigError, match=r"such as \{\.status\.phase\}"):
        Field("")
