"""Pauses and blocks. The commands write them to one ConfigMap, so they work while the daemon is down."""

import asyncio
import hashlib
import json
import math
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime

from pydantic import AwareDatetime

from updater.kube.resources import Object
from updater.ledger.stored import Stored
from updater.model.image import ImageRef
from updater.model.policy_ids import describe_scope, is_team_policy, names_of
from updater.model.record import OutcomeName, Record
from updater.model.request import Requester
from updater.model.text import excerpt
from updater.model.time import format_instant, system_clock
from updater.model.workload import PREFIX, Key

CONTROLS_LABEL = PREFIX + "controls"
REPORTED = PREFIX + "reported"

_EPOCH = datetime.fromtimestamp(0, UTC)


def controls_name(instance: str) -> str:
    return f"{instance}-controls"


class Control(Stored):
    """A pause or, if it has an image, a block."""

    id: str
    at: AwareDatetime
    policy: str = ""
    """Empty for all."""
    until: AwareDatetime | None = None
    image: str = ""
    digests: tuple[str, ...] = ()
    """What a blocked tag was known to name."""
    rollback: bool = False
    is_lifted: bool = False
    """It stays for a while after it is lifted, so that the daemon can log who did that."""
    earlier: tuple["Control", ...] = ()
    """The last few that it replaced, the oldest first, for `updater history`."""
    reason: str = ""
    by: str = ""
    """It comes last, because the admission policy checks the end of the text."""

    @property
    def key(self) -> str:
        if is_team_policy(self.policy):
            return f"team-pause.{self.policy.replace('/', '.')}"
        if not self.image:
            return f"pause.{self.policy}".removesuffix(".")
        image = ImageRef.parse(self.image)
        return (
            "block."
            + hashlib.sha256(f"{image.full_repository} {image.tag or image.digest}".encode()).hexdigest()[:16]
        )

    @property
    def requester(self) -> Requester:
        return Requester(self.by, self.reason)

    @property
    def ends_at(self) -> datetime:
        return self.until or datetime.max.replace(tzinfo=UTC)

    @property
    def resume_command(self) -> str:
        return "updater resume" + f" --policy {self.policy}" * bool(self.policy)

    def is_on(self, now: datetime) -> bool:
        return not self.is_lifted and (self.until is None or now < self.until)

    def covers(self, image: ImageRef) -> bool:
        """A digest is blocked in every repository, since a mirror serves the same build."""
        blocked = ImageRef.parse(self.image)
        if image.digest and image.digest in {blocked.digest, *self.digests}:
            return True
        return bool(blocked.tag) and (blocked.full_repository, blocked.tag) == (
            image.full_repository,
            image.tag,
        )

    def record(self, key: Key, *, is_over: bool) -> Record:
        """The record of its start or of its end. `key` is the ConfigMap's."""
        plain = str(self.replace(by="", reason=""))
        outcome: OutcomeName
        if self.image and is_over:
            outcome, reason = "Unblocked", f"{self.image} is no longer blocked"
        elif self.image:
            outcome, reason = "Blocked", plain + ", and is rolled back" * self.rollback
        elif is_over:
            scope = describe_scope(self.policy)
            ending = "was ended" if self.is_lifted else "has run out"
            outcome, reason = "Resumed", f"the pause of {scope} {ending}"
        else:
            outcome, reason = "Paused", plain
        record = Record.about(key, outcome, self.policy, reason, image=self.image or None)
        return record.with_requester(None if is_over and not self.is_lifted else self.requester)

    def __str__(self) -> str:
        if self.image:
            return f"{self.image} is blocked{self.requester}"
        until = f" until {format_instant(self.until)}" if self.until else ""
        return f"{f'policy {self.policy} is' if self.policy else 'updates are'} paused{until}{self.requester}"


class Controls:
    def __init__(self, *, restores: bool = False) -> None:
        self.all: dict[str, Control] = {}
        self.version = self.uid = ""
        self.reported: set[str] = set()
        """What the audit log has had already."""
        self.lost: dict[str, Control] = {}
        """With `restores`: those that someone has deleted with kubectl. They stay in force."""
        self.read_at = -math.inf
        """When the last read began, by the monotonic clock. A watch can't tell silence from a dead connection."""
        self.changed = asyncio.Event()
        self._restores = restores

    def adopt(self, item: Object | None) -> None:
        metadata, data = (item or {}).get("metadata") or {}, (item or {}).get("data") or {}
        is_same_object, now = self.uid == metadata.get("uid"), system_clock()
        if self.version != metadata.get("resourceVersion", ""):
            self.changed.set()
        self.version, self.uid = metadata.get("resourceVersion", ""), metadata.get("uid", "")
        self.reported |= set((metadata.get("annotations") or {}).get(REPORTED, "").split())
        found = dict(_decode(data))
        # The commands remove those that ended long ago.
        self.lost = {
            key: each
            for key, each in self.all.items()
            if self._restores and key == each.key and key not in data and key not in found
            if each.is_on(now) or key in self.lost or not is_same_object
        }
        self.all = self.lost | found

    def pauses(self, now: datetime) -> list[Control]:
        return [each for each in self.all.values() if not each.image and each.is_on(now)]

    @property
    def blocks(self) -> list[Control]:
        return [each for each in self.all.values() if each.image and not each.is_lifted]

    def is_intact(self, control: Control) -> bool:
        """A damaged entry pauses everything, and no command can end that."""
        return self.all.get(control.key) is control

    def pause_of(self, policies: Collection[str], now: datetime) -> Control | None:
        """The one that lasts longest. A pause of a policy covers the UpdatePolicies that refine it."""
        names = {"", *names_of(*policies)} if self.all else ()
        pauses = [each for each in self.pauses(now) if each.policy in names]
        return max(pauses, key=lambda each: each.ends_at, default=None)

    def block_of(self, image: ImageRef) -> Control | None:
        return next((each for each in self.blocks if each.covers(image)), None)


def _decode(data: Mapping[str, str]) -> Iterator[tuple[str, Control]]:
    for key, text in data.items():
        try:
            # With a repeated key, the last one must count, as it does for the admission policy.
            control = Control.model_validate(json.loads(text))
            yield control.key, control
        except (ValueError, RecursionError):
            # It may have been a pause or a block, and a wrong write is worse than none.
            reason = (
                f"the key {excerpt(key, 100)} of the controls ConfigMap is damaged; remove it with kubectl"
            )
            yield f"damaged.{key}", Control(id=key, at=_EPOCH, reason=reason)
