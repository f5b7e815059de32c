"""The config schema of one entry in `notifications`."""

import os
from importlib.util import find_spec
from typing import Annotated, ClassVar

from pydantic import Field

from updater.config.values import Block, OneOrMore, Text, ZeroOrMore, checked_by
from updater.model.errors import ConfigError
from updater.model.extras import require_extra
from updater.model.holds import Hold
from updater.model.record import OutcomeName
from updater.report.notifications import Destination, apprise_for


def _url(text: str) -> None:
    """Validates the URL only if Apprise is installed, since `updater check` may run without that extra."""
    if find_spec("apprise"):
        apprise_for(text)


class NotificationBlock(Block):
    """An Apprise URL, and what is sent to it."""

    one_of: ClassVar = ("url", "url_env")

    url: Annotated[str, checked_by(_url)] | None = None
    """Such as json://hooks.example.com."""
    url_env: Annotated[Text, Field(pattern=r"^[A-Za-z_][-.\w]*$")] | None = None
    """An environment variable that holds the URL."""
    outcomes: OneOrMore[OutcomeName] = [
        "Updated",
        "WouldUpdate",
        "Proposed",
        "JobStarted",
        "JobFailed",
        "RolloutFailed",
        "RolloutStalled",
        "RolledBack",
        "PodDeleted",
        "SyncTerminated",
        "ImageNotTrusted",
        "CheckFailed",
        "Paused",
        "Resumed",
        "Blocked",
        "Unblocked",
    ]
    """The outcomes to send."""
    holds: ZeroOrMore[Hold] = ["approval"]
    """The holds to send. If only `outcomes` is given, Held there means all of them."""
    policies: OneOrMore[Text] = []
    """Only these policies. The default is all."""

    def build(self, index: int) -> Destination:
        """Resolves the URL. This is separate from loading because only the daemon has the `urlEnv` variable."""
        name = f"notifications[{index}]"
        require_extra("notify", "apprise", name)
        url = self.url or os.environ.get(self.url_env or "", "").strip()
        if not url:
            raise ConfigError(f"{name}.urlEnv: the variable {self.url_env} is not set")
        try:
            apprise_for(url)
        except ValueError as error:
            raise ConfigError(f"{name}.urlEnv: the variable {self.url_env} {error}") from None
        is_default = "outcomes" not in self.model_fields_set
        # A list of outcomes with no `holds` beside it means those outcomes, and no more.
        holds = tuple(self.holds) if is_default or "holds" in self.model_fields_set else None
        return Destination(name, url, tuple(self.outcomes), tuple(self.policies), is_default, holds)
