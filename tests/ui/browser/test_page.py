import re
from datetime import timedelta

import pytest
from selenium.webdriver import Keys

from tests.support.fleet import CRASH, entry, held, image, rolling, running, store, updated
from tests.support.scene import closed
from updater.config.load import load_config
from updater.daemon.policy_summary import PolicySummaries
from updater.kube.cluster import Cluster
from updater.kube.heartbeat import Heartbeat
from updater.model.time import system_clock
from updater.net.cache import SingleFlightCache

MARKUP = '<img src="x" onerror="document.title = 1">'
FLEET = [
    updated("db", "db", "failed", kind="StatefulSet"),
    entry("legacy", "CheckFailed", reason=MARKUP),
    updated("api", "api", policy="staging", namespace="staging"),
    rolling("api", "api", "canary"),
    held("web", "web", "approval"),
    entry("idle"),
]


@pytest.fixture
async def page(scene, open_page):
    await store(scene, FLEET)
    return await open_page()


async def publish(scene):
    """What a daemon with the scene's config would."""
    policies = load_config(scene.config).build_policies(Cluster(None), SingleFlightCache())
    await Heartbeat(scene.api, scene.namespace, "updater").renew(await PolicySummaries(policies).text())


async def test_the_keyboard_finds_a_workload_and_copies_its_command(page, scene, browser):
    browser.execute_cdp_cmd(
        "Browser.grantPermissions", {"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]}
    )
    assert page.texts("h2") == ["Problems", "Rolling out", "Waiting"]

    page.press("/", "statefulset")
    await page.shows("1 workload for")
    page.tab_to("shop/db")
    page.press(Keys.ENTER)
    await page.shows("History")
    page.tab_to("Copy updater rollback")
    page.press(Keys.ENTER)
    await page.shows("Copied")

    assert CRASH in page.texts("tbody tr")[0]
    assert page.run("navigator.clipboard.readText()") == (
        f"updater rollback statefulset/db -n shop --image registry.example.com/acme/db:1.1.0"
        f" --updater-namespace {scene.namespace}"
    )


async def test_it_updates_by_itself_keeps_the_focus_and_says_when_it_has_stopped(page, scene):
    page.tab_to("shop/legacy")

    await store(scene, [updated("cache", "cache", "failed")])

    await page.shows("shop/cache")
    assert page.focused == "shop/legacy"
    assert page.run("document.title").startswith("3 problems")
    assert (MARKUP in page.texts("main")[0], page.texts("main img")) == (True, [])
    scene.runs[-1].kill()
    await page.shows("no longer updated")
    assert page.run("document.title").endswith("not updated")


async def test_waves_and_the_week_follow_the_policies_and_nothing_comes_from_outside(page, scene, browser):
    frozen = {"freezes": [{"from": "2000-01-01", "to": "2999-01-01", "reason": "sale"}]}
    scene.configure(
        scene.policy(name="prod", rollout={"after": "staging"}, maintenance=closed() | frozen),
        scene.policy(name="staging", maintenance=closed()),
    )
    await publish(scene)

    page.open("/releases?q=api")
    await page.shows("after staging")
    assert page.texts(".waves h3") == ["staging", "prod after staging"]
    assert "Canary" in page.texts(".waves > li")[1]

    page.open("/week")
    assert len(page.run("document.querySelectorAll('rect.open')")) >= 8
    assert page.run("document.querySelector('rect.frozen').textContent").endswith("sale")
    loaded = page.run("performance.getEntriesByType('resource').map(each => each.name)")
    assert loaded
    assert all(each.startswith(page.url) for each in loaded)
    assert not browser.get_log("browser")


@pytest.mark.parametrize("scheme", ["dark", "light"])
async def test_it_follows_the_colour_scheme(page, browser, scheme):
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    background, text = (
        page.run(f"Number(getComputedStyle(document.body).{each}.match(/\\d+/)[0])")
        for each in ("backgroundColor", "color")
    )

    assert (background < text) == (scheme == "dark")


async def test_a_search_finds_all_who_run_an_image_or_wait_for_it(page, scene):
    fleet = [running(entry(f"shop-{n}"), "store") for n in range(247)]
    await store(scene, [*fleet, running(held("next", "store", "approval"), "store")])
    old, new = image("store", "1.0.0"), image("store", "1.1.0")

    for query in ("store:1.0.0", old, old.replace(":1.0.0", "")):
        await page.has(f"/workloads?q={query}", "248 containers")
    await page.has(f"/workloads?q={new}", "1 container for")

    assert page.texts("td.image") == [f"{old[:-52]}\n→ {new[:-52].rpartition('/')[2]}"]


async def test_the_week_says_what_check_and_status_do(page, scene):
    now = system_clock()
    end, month = f"{now + timedelta(days=45):%Y-%m-%d}", (now + timedelta(days=40)).month
    windows = {
        "often": {"cron": "*/5 * * * *", "duration": "1m"},
        "seldom": {"cron": f"0 3 1 {month} *", "duration": "1h"},
    }
    others = [{"critical": {"url": "https://channel.example.com"}}, {"schedule": {"configMap": "window"}}]
    scene.configure(
        scene.policy(name="report", mode="notify"),
        scene.policy(name="stopped"),
        scene.policy(name="frozen", maintenance=closed() | {"freezes": [{"from": "2020-01-01", "to": end}]}),
        scene.policy(name="remote", maintenance={"triggers": others}),
        *(
            scene.policy(name=name, maintenance={"triggers": [{"window": each}]})
            for name, each in windows.items()
        ),
    )
    await publish(scene)
    await scene.command("pause", "--policy=stopped", f"--updater-namespace={scene.namespace}")

    await page.has("/week", "Paused until someone resumes it")

    def shown(policy):
        kinds = page.run(
            f"[...document.querySelectorAll('#policy-{policy} rect')].map(each => each.classList[0])"
        )
        return kinds, page.texts(f"#policy-{policy}")[0]

    assert shown("report") == ([], "Never updates, since it has mode: notify.\nTimes")
    assert shown("stopped")[0][-1] == "paused"
    assert shown("often")[0] == ["open"]
    assert re.match(r"Open now|Next window at \S+T\d\d:\d[05]:00Z", shown("often")[1])
    assert f"-{month:02}-01T03:00:00Z" in shown("seldom")[1]
    assert re.search(
        rf"Next window at \d.*Frozen from 2020-01-01T00:00:00Z until {end[:4]}-",
        shown("frozen")[1],
        re.DOTALL,
    )
    assert "It also opens on: critical, schedule" in shown("remote")[1]
    await scene.command("pause", "--policy=often", "--for=2h", f"--updater-namespace={scene.namespace}")
    await page.has("/week", "Next window within")


async def test_every_time_is_in_utc_wherever_it_runs(scene, open_page):
    await store(scene, FLEET)
    daily = {"window": {"start": "03:00", "end": "04:00", "timezone": "Asia/Kolkata"}}
    scene.configure(maintenance={"triggers": [daily]})
    await publish(scene)
    page = await open_page(TZ="America/New_York")

    await page.has("/week", "Times are UTC")

    assert "T21:30:00Z until" in page.run("document.querySelector('rect.open').textContent")
    await page.has("/workloads/shop/StatefulSet/db", "2027-01-04T03:00:00Z")


async def test_a_phone_shows_everything_and_a_refresh_keeps_its_place(page, scene, browser):
    await store(scene, [running(held(f"web-{n:02}", "web", "approval"), "web") for n in range(40)])
    scene.configure(maintenance=closed())
    await publish(scene)
    phone = {"width": 375, "height": 667, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        for path in ("/", "/releases", "/week", "/workloads/shop/StatefulSet/db", "/workloads"):
            await page.has(path, "daemon running")
            shown = "[...document.querySelectorAll('header *, main *:not(svg *)')]"
            assert page.run(f"Math.max(...{shown}.map(each => each.getBoundingClientRect().right))") <= 375, (
                path
            )
            buttons = "[...document.querySelectorAll('.command button')]"
            assert page.run(f"{buttons}.every(each => each.offsetHeight < 30)"), path
        link = "document.querySelector('a[href$=web-30]')"
        page.run(f"{link}.focus()")
        top = page.run(f"{link}.getBoundingClientRect().top")

        await store(scene, [updated("cache", "cache", "failed")])

        await page.shows("shop/cache")
        assert (page.focused, page.run("scrollY") > 0) == ("shop/web-30", True)
        assert abs(page.run(f"{link}.getBoundingClientRect().top") - top) < 2
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


async def test_filters_are_named_and_a_search_outlasts_them_and_a_change_of_page(page, browser):
    browser.find_element("css selector", ".totals .problem a").click()
    await page.shows("Only: Problems")

    page.press("/", "idle")

    await page.shows("shop/idle")
    assert page.texts("#filters") == []
    browser.find_element("link text", "Overview").click()
    await page.shows("1 workload for “idle”")
    await page.has("/workloads?q=deploy/idle", "1 container")


async def test_a_workloads_address_takes_any_name_of_its_kind_and_a_missing_one_has_no_commands(page):
    for kind in ("deployment", "deploy", "deployments.apps"):
        await page.has(f"/workloads/shop/{kind}/web", "Deployment shop/web", "updater approve")

    await page.has("/workloads/shop/deployment/nothing", "doesn't exist")

    assert page.texts(".command") == []
