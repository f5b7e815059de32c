import pytest
from selenium.webdriver import ActionChains, Keys

from tests.support.fleet import CRASH, entry, held, rolling, store, updated
from tests.support.scene import closed
from updater.config.load import load_config
from updater.daemon.policy_summary import PolicySummaries
from updater.kube.cluster import Cluster
from updater.kube.heartbeat import Heartbeat
from updater.net.cache import SingleFlightCache
from updater.sandbox.processes import until

MARKUP = '<img src="x" onerror="document.title = 1">'
FLEET = [
    updated("db", "db", "failed", kind="StatefulSet"),
    entry("legacy", "CheckFailed", reason=MARKUP),
    updated("api", "api", policy="staging", namespace="staging"),
    rolling("api", "api", "canary"),
    held("web", "web", "approval"),
    entry("idle"),
]


class Page:
    def __init__(self, browser, url):
        self.browser, self.url = browser, url

    def open(self, path):
        self.browser.get(self.url + path)

    def run(self, expression):
        return self.browser.execute_script(f"return {expression}")

    def texts(self, selector):
        return self.run(f"[...document.querySelectorAll('{selector}')].map(each => each.innerText.trim())")

    async def shows(self, text):
        await until(lambda: text in self.run("document.body?.innerText ?? ''"), repr(text))

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    @property
    def focused(self):
        return self.run("document.activeElement.ariaLabel ?? document.activeElement.innerText")

    def tab_to(self, text):
        for _ in range(40):
            self.press(Keys.TAB)
            if self.focused.startswith(text):
                return
        pytest.fail(f"the keyboard doesn't reach {text}")


@pytest.fixture
async def page(scene, serve, browser):
    await store(scene, FLEET)
    browser.get_log("browser")
    opened = Page(browser, await serve())
    opened.open("/")
    yield opened
    browser.get("about:blank")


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
        f"updater rollback statefulset/db -n shop --updater-namespace {scene.namespace}"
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


async def test_waves_and_the_week_follow_the_policies_and_nothing_comes_from_outside(page, scene, browser):
    frozen = {"freezes": [{"from": "2000-01-01", "to": "2999-01-01", "reason": "sale"}]}
    scene.configure(
        scene.policy(name="prod", rollout={"after": "staging"}, maintenance=closed() | frozen),
        scene.policy(name="staging", maintenance=closed()),
    )
    policies = load_config(scene.config).build_policies(Cluster(None), SingleFlightCache())
    await Heartbeat(scene.api, scene.namespace, "updater").renew(await PolicySummaries(policies).text())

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
