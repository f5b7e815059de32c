"""Reads Flux's `# {"$imagepolicy": "NAMESPACE:POLICY[:PART]"}` comments."""

from updater.manifests.files import Files
from updater.manifests.manifest import Manifest, split_image
from updater.manifests.nodes import Node
from updater.manifests.place import Field, Role

_ROLES: dict[str, Role] = {"": "image", "name": "name", "tag": "tag", "digest": "digest"}


def policy_of(node: Node) -> str:
    return ":".join(node.marker.split(":")[:2])


def role_of(node: Node) -> Role | None:
    return _ROLES.get(":".join(node.marker.split(":")[2:])) if node.marker else None


def marked_alike(files: Files, manifest: Manifest, image: Node) -> list[Field]:
    """The manifest's other values that Flux would update with this image, such as a version label."""
    policy = policy_of(image)
    # With two containers, each one's edit would claim these values.
    if not policy or sum(policy_of(each.origin) == policy for each in manifest.distinct_images()) > 1:
        return []
    current = dict(zip(("name", "tag", "digest"), split_image(image.text), strict=True), image=image.text)
    marked = (node for each in manifest.sources for _, node in each.walk() if policy_of(node) == policy)
    return [
        Field(role, files.address(node), node.text)
        for node in marked
        if node.file == image.file and (role := role_of(node)) and node.text == current[role]
    ]
