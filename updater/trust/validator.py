"""The contract of a validator, and the one that checks nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.registry.repository import Repositories


@dataclass(frozen=True, slots=True)
class Verdict:
    trusted: bool
    detail: str
    """Who signed it, or why it is refused."""


class Validator(Protocol):
    async def verify(self, image: ImageRef, repositories: Repositories) -> Verdict:
        """Judges `image.digest`, never the tag. Raises CheckError when it can't tell."""


class UnsignedValidator:
    async def verify(self, image: ImageRef, repositories: Repositories) -> Verdict:  # noqa: ARG002 - the protocol's
        return Verdict(trusted=True, detail="unsigned")


async def verify_with_any(
    validators: Sequence[Validator], image: ImageRef, repositories: Repositories
) -> Verdict:
    """One that accepts is enough. An image is refused only if every one could look."""
    refusals, failure = [], None
    for validator in validators:
        try:
            verdict = await validator.verify(image, repositories)
        except CheckError as error:
            failure = failure or error
            continue
        if verdict.trusted:
            return verdict
        refusals.append(verdict.detail)
    if failure:
        raise failure
    return Verdict(trusted=False, detail="; ".join(dict.fromkeys(refusals)) or "there is no validator")
