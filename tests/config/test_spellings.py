from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest

CLEAN = """\
version: 1
namespaces: [shop]
policies:
  - name: shop  # café
    select: {names: [web]}
    source: {static: {version: "1.10"}}
    maintenance:
      triggers:
        - window:
            cron: "@daily"
            duration: 2h
    verify:
      - cosign: {keyFile: cosign.pub}
"""


@pytest.mark.parametrize(
    "typed",
    [
        pytest.param(CLEAN.encode("utf-8-sig"), id="byte-order mark"),
        pytest.param(CLEAN.encode("utf-16"), id="UTF-16"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(f"---\n{CLEAN}---\n", id="document markers"),
        pytest.param(CLEAN.replace('"', ""), id="no quotes"),
        pytest.param(CLEAN.replace("version: 1\n", "version: '1'\n"), id="quoted number"),
        pytest.param(CLEAN.replace("[", "").replace("]", "").replace("- ", "  "), id="no lists"),
        pytest.param(CLEAN.replace("[shop]", "[&s shop]").replace("name: shop", "name: *s"), id="anchor"),
        pytest.param(CLEAN.replace("    select", "    <<: {name: other}\n    select"), id="merge key"),
    ],
)
def test_a_file_as_it_is_typed_equals_the_clean_one(load, typed):
    assert load(typed) == load(CLEAN)


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("source: digest", "source: {digest: {}}"),
        ("source: {registry: }", "source: {registry: {allow: minor}}"),
        (
            "source: {registry: {range: 1.10, prerelease: yes}}",
            'source: {registry: {range: "1.10", prerelease: true}}',
        ),
        ("verify: unsigned", "verify: [{unsigned: {}}]"),
        ("triggers: always", "triggers: [{always: {}}]"),
        ("select: {kinds: [sts, deployments.apps]}", "select: {kinds: [StatefulSet, Deployment]}"),
        ("select: {namespaces: no, tags: 1.10}", 'select: {namespaces: ["no"], tags: ["1.10"]}'),
        ("select: {labels: {a: b, c: true}}", 'select: {labels: "a=b,c=true"}'),
        ("select: {labels: [a=b, c!=d]}", 'select: {labels: "a=b,c!=d"}'),
        ("minAge: 1d12h", "minAge: 36h"),
        ("rollout: {rollback: no, soak: 0}", "rollout: {rollback: false, soak: 0s}"),
    ],
)
def test_a_short_form_equals_the_long_one(load, around, typed, clean):
    assert dict(load(around(typed)).policies[0]) == dict(load(around(clean)).policies[0])


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("days: Fri, start: 22:00, end: 4:00", 'days: [fri], start: "22:00", end: "04:00"'),
        (
            "days: [Friday, sat-sun], start: 4:00, end: 24:00",
            'days: [fri, sat, sun], start: "04:00", end: "00:00"',
        ),
        ("cron: @daily, duration: 2h", 'start: "00:00", end: "02:00"'),
        ("cron: 0 2 * * 6, duration: 2h", 'days: [sat], start: "02:00", end: "04:00"'),
        ("start: 1:00, end: 2:00, timezone: asia/tokyo", 'start: "16:00", end: "17:00", timezone: UTC'),
    ],
)
def test_a_window_as_it_is_typed_opens_at_the_same_times(load, around, typed, clean):
    def spans(text):
        (trigger,) = load(around(f"window: {{{text}}}")).policies[0].maintenance.triggers
        return list(islice(trigger.window.build().spans(datetime(2026, 6, 1, tzinfo=UTC)), 8))

    assert spans(typed) == spans(clean)


@pytest.mark.parametrize("trigger", ["unhealthy: {onError: open}", "unhealthy: , onError: open"])
def test_on_error_may_stand_inside_a_trigger_or_beside_it(load, around, trigger):
    assert load(around(trigger)).policies[0].maintenance.triggers[0].opens_on_error


def test_the_defaults(load, around):
    config = load(around("unhealthy: {}"))
    (policy,) = config.policies
    assert (config.instance, config.interval, config.namespaces) == ("updater", timedelta(minutes=5), [])
    assert (policy.mode, policy.min_age, policy.source.registry.allow) == ("update", timedelta(), "minor")
    assert policy.select.kinds == ["Deployment", "StatefulSet"]
    assert policy.maintenance.triggers[0].unhealthy.duration == timedelta(minutes=5)
    rollout = policy.rollout
    assert (rollout.timeout, rollout.soak) == (timedelta(minutes=10), timedelta(minutes=1))
    assert (rollout.rollback, rollout.max_concurrent, rollout.canary) == ("auto", 10, None)
