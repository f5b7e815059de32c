"""Checks that what runs is what was verified, where a tag stands alone and so may have moved."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from updater.ledger.changes import ChartChange
from updater.ledger.rollouts import Rollout
from updater.model.image import ImageRef, digest_of, is_same_image, parse_image, repository_of
from updater.model.pod import ContainerStatus, Pod
from updater.model.workload import Workload
from updater.policy.policy import Policy
from updater.registry.client import Registry
from updater.registry.repository import Repositories
from updater.rollout.diagnosis import updated_pods
from updater.trust.validator import UnsignedValidator, verify_with_any

_NOT_VERIFIED = "which is not the digest that was verified"


class _Unpinned(NamedTuple):
    blamed: str
    image: ImageRef
    """With the digest that was verified."""
    repositories: Repositories
    containers: Sequence[tuple[Pod, ContainerStatus]]


@dataclass(frozen=True, slots=True)
class DigestCheck:
    """Its methods raise CheckError."""

    registry: Registry
    workload: Workload
    rollout: Rollout

    async def failures(
        self, pods: Sequence[Pod], policy: Policy | None, *, asks_again: bool
    ) -> dict[str, str]:
        """By container. With `asks_again`, a tag is resolved again if no node says which digest it has pulled."""
        for each in self._unpinned(updated_pods(self.rollout, pods)):
            if failure := await self._failure(each, asks_again=asks_again):
                return {each.blamed: failure}
        failure = await self._unexpected_image(policy) if policy else ""
        return dict.fromkeys(self.rollout.changes, failure) if failure else {}

    def _unpinned(self, pods: Sequence[Pod]) -> Iterator[_Unpinned]:
        containers = [(pod, each) for pod in pods for each in pod.containers]
        for name, change in self.rollout.changes.items():
            if change.tag_only:
                own = [each for each in containers if each[1].name == name and not change.chart]
                yield _Unpinned(
                    name, ImageRef.parse(change.image), self.registry.for_workload(self.workload), own
                )
            for image in (
                (each for each in change.chart.images if not digest_of(each.image)) if change.chart else ()
            ):
                # An admission webhook may have added a digest.
                own = [
                    each for each in containers if is_same_image(each[1].image.partition("@")[0], image.image)
                ]
                repositories = self.registry.for_identity(image.identity, self.workload)
                yield _Unpinned(name, ImageRef.parse(image.pinned), repositories, own)

    async def _failure(self, unpinned: _Unpinned, *, asks_again: bool) -> str:
        image, verified = unpinned.image, unpinned.image.digest or ""
        reported = {each.running_digest: (pod, each) for pod, each in unpinned.containers}
        for digest in reported.keys() - {"", verified}:
            if not await (await unpinned.repositories(image.repository)).includes(verified, digest):
                pod, container = reported[digest]
                return f"container {container.name} of pod {pod.name} runs {digest}, {_NOT_VERIFIED}"
        # No pod tells of the chart itself, nor of a hook that has ended.
        if asks_again and ("" in reported or (self.rollout.chart and not reported)):
            tag = image.tag or "latest"
            if (now := await (await unpinned.repositories(image.repository)).resolve_afresh(tag)) != verified:
                return f"{image.repository}:{tag} names {now or 'nothing'} now, {_NOT_VERIFIED}"
        return ""

    async def _unexpected_image(self, policy: Policy) -> str:
        """A template may ask the cluster, and so deploy another image than our render showed."""
        chart, validators = self.rollout.chart, policy.source.image_validators
        if chart is None or all(isinstance(each, UnsignedValidator) for each in validators):
            return ""
        for owner in self.workload.pod_owners:
            repositories = self.registry.for_identity(owner.pull_identity, self.workload)
            for text in (each.image for each in owner.containers if _is_unexpected(chart, each.image)):
                if why := await _why_untrusted(text, policy, repositories):
                    return f"{owner.key} has the image {text}, which the render didn't show, and {why}"
        return ""


def _is_unexpected(chart: ChartChange, image: str) -> bool:
    """Another version of an image that the chart leaves alone comes from someone's change to the values."""
    name = _repository(image)
    is_left_alone = name in map(_repository, chart.known_images) and all(
        _repository(each.image) != name for each in chart.images
    )
    return not chart.has_image(image) and not is_left_alone


def _repository(image: str) -> str:
    return repository_of(image) or image


async def _why_untrusted(text: str, policy: Policy, repositories: Repositories) -> str:
    if (image := parse_image(text)) is None:
        return "which can't be read"
    digest = image.digest or await (await repositories(image.repository)).resolve(image.effective_tag or "")
    if digest is None:
        return "which doesn't exist"
    verdict = await verify_with_any(
        policy.source.image_validators, replace(image, digest=digest), repositories
    )
    return "" if verdict.trusted else f"which is not trusted: {verdict.detail}"
