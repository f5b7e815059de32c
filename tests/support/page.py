"""The page in the real browser."""

import shlex

import pytest
from selenium.webdriver import ActionChains, Keys

from updater.model.errors import CheckError
from updater.sandbox.processes import until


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

    async def has(self, path, *texts):
        """Opens it, waits until it has all of the texts, and returns its whole text."""

        def shown():
            self.open(path)
            text = self.texts("main")[0]
            return all(each in text for each in texts) and text

        try:
            return await until(shown, seconds=40)
        except CheckError:
            pytest.fail(f"{path} lacks one of {texts}:\n{self.texts('main')[0]}")

    def facts(self):
        """Of a workload's page."""
        return dict(zip(self.texts("dt"), self.texts("dd"), strict=True))

    def command(self, verb):
        """The suggested one, without `updater`."""
        return next(shlex.split(each)[1:] for each in self.texts(".command code") if each.split()[1] == verb)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    @property
    def focused(self):
        return self.run("document.activeElement.ariaLabel ?? document.activeElement.innerText")

    async def act(self, button, *keys, reason="incident 42"):
        """By the keyboard alone. Returns the dialog's text before it is confirmed, and after."""
        await until(
            lambda: self.run(f"document.querySelector('[aria-label^=\"{button}\"]') !== null"), button
        )
        self.tab_to(button)
        self.press(Keys.ENTER)
        await self.shows("Reason")
        before = self.texts("dialog")[0]
        self.press(reason, *keys, Keys.ENTER)
        await until(lambda: not self.texts("dialog input"), "the result")
        return before, self.texts("dialog")[0]

    def tab_to(self, text):
        for _ in range(40):
            self.press(Keys.TAB)
            if self.focused.startswith(text):
                return
        pytest.fail(f"the keyboard doesn't reach {text}")
