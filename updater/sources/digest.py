"""The `digest` source: stay on the tag, and follow what it points to."""

from updater.model.image import ImageRef
from updater.model.outcomes import Skipped
from updater.registry.repository import Repositories
from updater.sources.getter import Offer


class DigestGetter:
    async def offer(self, current: ImageRef, repositories: Repositories) -> Offer | Skipped:  # noqa: ARG002 - the protocol's
        tag = current.effective_tag
        return Offer((tag,)) if tag else Skipped("the image is a digest alone, so there is no tag to follow")
