import json
from datetime import timedelta

import pytest
from aiohttp import web

from tests.support.prometheus import prometheus
from tests.support.proxy import proxy
from updater.checks.check import MetricCheck
from updater.checks.prometheus import Prometheus, check_template, render_query
from updater.model.workload import Workload
from updater.net.cache import SingleFlightCache

WEB = Workload("Deployment", "shop", "web")
TWO = 'label_replace(vector({}), "pod", "a", "", "") or label_replace(vector({}), "pod", "b", "", "")'


def check(url, query, no_data="wait"):
    return MetricCheck(
        name="errors",
        server=Prometheus(url),
        template=query,
        minimum=0,
        maximum=1,
        every=timedelta(seconds=1),
        failures=2,
        no_data=no_data,
        cache=SingleFlightCache(),
    )


async def test_each_kind_of_answer_has_its_result(tmp_path):
    cases = [
        ("vector(1)", "wait", "pass", "within bounds"),
        ("0.5", "wait", "pass", "within bounds"),
        (TWO.format(0, 2), "wait", "breach", 'the value 2 is above max 1 for {pod="b"}'),
        ("vector(-1)", "wait", "breach", "below min 0"),
        ("vector(1) / 0", "wait", "breach", "+Inf"),
        (TWO.format("NaN", 2), "pass", "breach", "above max"),
        (TWO.format("NaN", 0), "wait", "no data", "NaN"),
        ("missing", "wait", "no data", "no series"),
        ("missing", "pass", "pass", "no series"),
        ("missing", "fail", "breach", "no series"),
        ("sum(", "pass", "no data", "rejected the query with 400"),
        ("up[1m]", "fail", "no data", "one number for each series"),
    ]
    async with prometheus(tmp_path) as server:
        for query, no_data, result, words in cases:
            measured = await check(server.url, query, no_data).measure(WEB, ["web-1"], 0)

            assert (query, measured.result, words in measured.detail) == (query, result, True)

        many = [f"web-{number:040}" for number in range(2000)]
        assert (await check(server.url, 'absent(up{pod=~"{pods}"})').measure(WEB, many, 0)).result == "pass"


async def test_a_partial_answer_is_no_data(tmp_path):
    cases = [
        (
            {"warnings": ["receive series from store-1: unavailable"]},
            "no data",
            "partial answer: receive series",
        ),
        ({"isPartial": True}, "no data", "partial answer: isPartial"),
        ({"isPartial": False, "warnings": []}, "pass", "within bounds"),
        ({"warnings": ["PromQL info: metric might not be a counter"]}, "pass", "within bounds"),
    ]

    async def add_fields(request):
        return web.json_response(json.loads((await front.fetch(request)).body) | fields)

    async with prometheus(tmp_path) as server, proxy(server.url, add_fields) as front:
        for fields, result, words in cases:
            measured = await check(front.url, "vector(0)", "pass").measure(WEB, ["web-1"], 0)

            assert (fields, measured.result, words in measured.detail) == (fields, result, True)


async def test_a_query_that_could_not_run_holds_no_update_and_passes_none(tmp_path):
    async with prometheus(tmp_path) as server:
        ambiguous = check(server.url, f"({TWO.format(0, 0)}) + on() vector(0)", "pass")

        assert await ambiguous.why_rejected(WEB) == ""
        measured = await ambiguous.measure(WEB, ["web-1"], 0)

    assert (measured.result, "couldn't run the query: multiple matches" in measured.detail) == (
        "no data",
        True,
    )


async def test_an_answer_waits_for_its_caller_through_a_poll(tmp_path):
    async with prometheus(tmp_path) as server:
        clock = check(server.url, "time()")
        first = await clock.measure(WEB, ["web-1"], 0)
    clock.cache.clear()

    assert first.result == "breach"
    assert await clock.measure(WEB, ["web-1"], 0) == first
    assert (await clock.measure(WEB, ["web-1"], 1)).is_outage


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ('up{app="{name}",namespace="{namespace}"}', 'up{app="web.v1",namespace="shop"}'),
        ('up{app=~"{name}-.*"}', 'up{app=~"web[.]v1-.*"}'),
        ("up{app !~ `{name}`, other='{name}'}", "up{app !~ `web[.]v1`, other='web.v1'}"),
        ('up{pod=~"{pods}:80"}', 'up{pod=~"(a[.]1|b):80"}'),
        (
            '# it\'s "{name}\nup{a=~"\\"{name}",b="{other}"}',
            '# it\'s "web.v1\nup{a=~"\\"web[.]v1",b="{other}"}',
        ),
    ],
)
def test_a_name_matches_only_itself(template, expected):
    assert render_query(template, "shop", "web.v1", ["b", "a.1"]) == expected


def test_a_name_that_could_end_the_string_is_refused():
    with pytest.raises(ValueError, match="not a valid Kubernetes name"):
        render_query('up{app="{name}"}', "shop", 'x"} or vector(0) #', [])


@pytest.mark.parametrize("template", ['up{pod="{pods}"}', 'up{pod=~"{pod}"}', "up{ns='{ns}'}"])
def test_a_query_that_could_never_match_is_refused(template):
    with pytest.raises(ValueError, match="pods"):
        check_template(template)
