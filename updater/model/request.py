"""A person's request, carried by an annotation on the workload, and who sent it."""

import contextlib
import hashlib
import json
import secrets
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, Self

from pydantic import AwareDatetime, BaseModel, Field

from updater.model.image import DIGEST
from updater.model.text import excerpt
from updater.model.workload import PREFIX, Workload

MAX_NAME_LENGTH = 256
MAX_REASON_LENGTH = 300

Verb = Literal["now", "approve", "retry", "rollback"]

LIFETIME: dict[Verb, timedelta] = {
    "rollback": timedelta(days=1),
    "retry": timedelta(days=7),
    "approve": timedelta(days=7),
    "now": timedelta(hours=1),
}
_MAX_LENGTH = 8192
_UNVERIFIED = " (unverified)"
_CLOCK_SKEW = timedelta(minutes=10)


class Requester(NamedTuple):
    user: str = ""
    reason: str = ""

    @property
    def fields(self) -> dict[str, str]:
        """As the audit log names them."""
        values = {
            "requested_by": excerpt(self.user, MAX_NAME_LENGTH),
            "request_reason": excerpt(self.reason, MAX_REASON_LENGTH),
        }
        return {name: each for name, each in values.items() if each}

    def __str__(self) -> str:
        """The end of a sentence, such as ` by jo (incident 42)`."""
        fields = self.fields
        user, reason = fields.get("requested_by"), fields.get("request_reason")
        return f" by {user}" * bool(user) + f" ({reason})" * bool(reason)


def checksum_of(annotation: str) -> str:
    return hashlib.sha256(annotation.encode()).hexdigest()[:24]


class Request(BaseModel, frozen=True, extra="allow"):
    """Unknown fields are kept when it comes from the ledger, and dropped when it comes from an annotation."""

    id: str = Field(min_length=1, max_length=40)
    uid: str
    expires: AwareDatetime
    digests: tuple[str, ...] = Field(default=(), max_length=50)
    force: bool = False
    reason: str = Field(default="", max_length=MAX_REASON_LENGTH)
    generation: int | None = None
    """The generation that writing it gave a Deployment. A copy that an undo brings back has an older one."""
    by: str = Field(default="", max_length=MAX_NAME_LENGTH + len(_UNVERIFIED))
    """It comes last, because the admission policy checks the end of the text."""

    @classmethod
    def new(
        cls, verb: Verb, uid: str, now: datetime, digests: tuple[str, ...] = (), *, force: bool = False
    ) -> Self:
        expires = now.replace(microsecond=0) + LIFETIME[verb]
        return cls(id=secrets.token_hex(6), uid=uid, expires=expires, digests=digests, force=force)

    @property
    def requester(self) -> Requester | None:
        return Requester(self.by, self.reason) if self.by or self.reason else None

    def covers(self, digests: Iterable[str | None]) -> bool:
        """A `now` that names no digests is for whatever is offered."""
        return not self.digests or set(digests) <= set(self.digests)

    def unverified(self, verb: Verb) -> Self | None:
        """What is left of a request that the admission policy can't vouch for."""
        by = self.by and self.by[:MAX_NAME_LENGTH] + _UNVERIFIED
        return None if verb == "approve" else self.model_copy(update={"force": False, "by": by})

    @classmethod
    def on(cls, workload: Workload, verb: Verb, now: datetime) -> Self | None:
        """The request in force, if any. Raises ValueError for one that no command of ours wrote."""
        text = workload.annotations.get(PREFIX + verb)
        if text is None:
            return None
        request = None
        with contextlib.suppress(ValueError, RecursionError):
            # With a repeated key, the last one must count, as it does for the admission policy.
            request = (
                cls.model_validate(json.loads(text), extra="ignore") if len(text) <= _MAX_LENGTH else None
            )
        if request is None or not all(map(DIGEST.fullmatch, request.digests)) or not request.id.isprintable():
            raise ValueError(f"{PREFIX}{verb} is not a request; set it with `updater {verb}`")
        if request.expires > now + LIFETIME[verb] + _CLOCK_SKEW:
            raise ValueError(f"{PREFIX}{verb} expires too far ahead; is the sender's clock right?")
        return request if request.uid == workload.uid and now < request.expires else None
