"""The base of every value in the ledger."""

from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field

T = TypeVar("T")


class Stored(BaseModel):  # noqa: PLW1641 - pydantic adds the hash of a frozen model
    """An immutable value in the ledger. Fields that a later release added are kept, and written back."""

    # The default cache of strings would keep thousands of names and UIDs alive.
    model_config = ConfigDict(extra="allow", frozen=True, cache_strings=False)

    def __eq__(self, other: object) -> bool:
        """Quicker than pydantic's own, which `encode` calls for each field that has a default."""
        if self is other or not isinstance(other, type(self)):
            return self is other
        return self.__dict__ == other.__dict__ and self.__pydantic_extra__ == other.__pydantic_extra__

    def encode(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def shared_default(value: T) -> T:
    """A default that isn't made by a factory is deep-copied for each value that is read."""
    return Field(default_factory=lambda: value)
