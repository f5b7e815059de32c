"""The stored form of what differs between the running image and a release. No decision reads it."""

from updater.ledger.stored import Stored


class ImageDiff(Stored):
    source_url: str = ""
    changes_url: str = ""
    """It compares the two revisions."""
    brief: str = ""
    """One line of our own words and numbers, with no text from the image."""
    lines: tuple[str, ...] = ()
    """For people. They quote the images' labels."""
    is_incomplete: bool = False
    """A request for it failed."""

    @property
    def record_fields(self) -> dict[str, str | None]:
        fields = {"source_url": self.source_url, "changes_url": self.changes_url, "image_changes": self.brief}
        return {name: each or None for name, each in fields.items()}

    @property
    def links(self) -> dict[str, str]:
        """By label. A team can edit its copy of the ledger, so the scheme is checked again."""
        links = {"source": self.source_url, "compare": self.changes_url}
        return {label: url for label, url in links.items() if url.startswith("https://")}
