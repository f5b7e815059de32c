"""The stored form of an edit to a file in Git."""

from updater.ledger.stored import Stored
from updater.model.image import ImageRef

Step = str | int | tuple[str, ...]
"""A key of a map, an index of a list, or the one item of a list that has these `dotted.key=value` fields."""

Address = tuple[Step, ...]
"""Leads from a file's list of documents to a value. It goes on inside a string that holds YAML."""


class ValueEdit(Stored):
    """One value. An absent or null value counts as "". With `old == new`, it only has to stay as it is."""

    at: Address
    old: str = ""
    new: str = ""
    missing: int = 0
    """How many of the last steps of `at` the file didn't have."""
    text: str | None = None
    """How Git spelled the value, or else the empty parent that it was added to."""
    inherited: str | None = None
    """For a value that the file left to another: what that one gave."""


class Edit(Stored):
    """All that it takes to make, to recognise and to undo the change of one image, or of one chart's version."""

    file: str
    values: tuple[ValueEdit, ...] = ()
    base: "Edit | None" = None
    """The values in another file that this edit overrides. If they change, removing ours no longer undoes it."""
    lock: "Edit | None" = None
    """For a Chart.yaml: the same version in its Chart.lock. That file's digest is worked out at each write."""

    def is_like(self, other: "Edit") -> bool:
        """Whether both set the same values, however the file is laid out."""
        mine, theirs = ([(value.at, value.new) for value in each.values] for each in (self, other))
        return (self.file, mine) == (other.file, theirs)

    def back_to(self, earlier: ImageRef, image: ImageRef) -> "Edit":
        """The edit as if the file had held `earlier`, with its digest, before it was changed to `image`."""
        values = (
            ValueEdit(at=each.at, old=_value_for(each, earlier, image), new=each.new) for each in self.values
        )
        return Edit(file=self.file, values=tuple(values))


def _value_for(value: ValueEdit, earlier: ImageRef, image: ImageRef) -> str:
    def spellings(of: ImageRef) -> list[str]:
        tag = of.effective_tag or ""
        return [tag, of.repository, f"{of.repository}:{tag}", of.host, of.path]

    new, old = image.digest or "", earlier.digest or ""
    if value.new in {new, new.removeprefix("sha256:")}:
        return old if value.new == new else old.removeprefix("sha256:")
    text, at, _ = value.new.partition("@")
    # What the file left out is written out, since a digest may replace a tag that isn't beside it.
    implied = dict(zip(spellings(image), spellings(earlier), strict=True)).get(text, text)
    return (value.old or value.inherited or implied) + (at and f"@{old}")
