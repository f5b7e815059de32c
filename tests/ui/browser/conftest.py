import os
import shutil

import pytest
from selenium import webdriver

from tests.support.page import Page

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1200,900",
]


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    chromium, driver = (
        shutil.which("chromium") or shutil.which("chromium-browser"),
        shutil.which("chromedriver"),
    )
    assert chromium, "install Chromium"
    assert driver, "install ChromeDriver"
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # Chromium won't start as root with its sandbox on.
    as_root = ["--no-sandbox"] * (os.geteuid() == 0)
    for flag in (*FLAGS, *as_root, f"--user-data-dir={tmp_path_factory.mktemp('chromium')}"):
        options.add_argument(flag)
    # With the driver's path given, Selenium downloads nothing.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as running:
        yield running


@pytest.fixture
def open_page(serve, browser):
    """Starts `updater ui`, once there is a ledger, and opens its overview. To act, at the printed address."""

    async def start(*flags, to_act=False, **env):
        browser.get_log("browser")
        printed = await serve(*flags, as_printed=True, **env)
        page = Page(browser, printed.rpartition("/")[0])
        browser.get(printed if to_act else page.url)
        return page

    yield start
    browser.get("about:blank")
