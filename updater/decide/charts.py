"""The gates of a chart's version: it must render, and each image that it brings must pass an image's own gates."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

from updater.decide.finder import Candidate, Finding, Gate, Untrusted
from updater.decide.gates import find_block
from updater.decide.lockstep import main_container
from updater.decide.major_version import major_version_hold
from updater.decide.platforms import PlatformGate
from updater.kube.cluster import Cluster
from updater.kube.nodes import Nodes
from updater.ledger.changes import ChartChange, ChartImage
from updater.ledger.controls import Controls
from updater.ledger.state import WorkloadState
from updater.model.chart import ChartSource, as_tag, is_in_range, parse_chart_version
from updater.model.chart_diff import ChartDiff, ImageUse
from updater.model.holds import HoldReason
from updater.model.image import ImageRef, parse_image
from updater.model.outcomes import Held, ImageNotTrusted, Outcome, Updated
from updater.model.text import excerpt
from updater.model.workload import PullIdentity, Workload
from updater.policy.policy import Policy
from updater.registry.charts import ChartRepository
from updater.registry.client import Registry
from updater.registry.errors import UnreadableError
from updater.registry.repository import Repository
from updater.trust.validator import verify_with_any

MAX_NEW_IMAGES = 100
_NO_SIGNATURES = (
    "a repository with an index.yaml has no cosign signatures, so it takes `verify: [unsigned: {}]`"
)


class Comparer(Protocol):
    async def compare(
        self, release: Workload, source: ChartSource, old: ImageRef, new: ImageRef
    ) -> ChartDiff | HoldReason: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class ChartGates:
    """For one chart in one decision."""

    release: Workload
    source: ChartSource
    running: ImageRef
    policy: Policy
    comparer: Comparer
    cluster: Cluster
    registry: Registry
    controls: Controls
    nodes: Nodes
    approved: Collection[str]
    _diffs: dict[ImageRef, ChartDiff | HoldReason] = field(default_factory=dict)
    _images: dict[ImageRef, list[ChartImage]] = field(default_factory=dict)

    @property
    def in_order(self) -> dict[str, Gate]:
        return {"render": self._renders, "images": self._images_pass}

    async def why_unusable(self, repository: Repository, tag: str, digest: str) -> str:
        if not isinstance(repository, ChartRepository):
            raise TypeError(repository.name)
        metadata = await repository.metadata(tag, digest)
        if metadata.other_kind:
            return f"{tag} is {metadata.other_kind}, not a chart"
        # A signature covers the digest and no tag, so an old chart could come back under a new one.
        if as_tag(metadata.version) != tag:
            return f"{tag} holds version {metadata.version} of the chart"
        if metadata.is_deprecated:
            return f"{tag} is deprecated"
        ours = metadata.kube_version and (await self.cluster.version()).partition("-")[0]
        if (version := parse_chart_version(ours)) and is_in_range(version, metadata.kube_version) is False:
            return f"{tag} has kubeVersion {metadata.kube_version}, which excludes this cluster's {ours}"
        return ""

    def completed(self, finding: Finding) -> Finding:
        """With what its version would change."""
        outcome = finding.outcome
        if not isinstance(outcome, Updated | Held | ImageNotTrusted) or outcome.image is None:
            return finding
        if not isinstance(diff := self._diffs.get(outcome.image), ChartDiff):
            is_unsigned = isinstance(outcome, ImageNotTrusted) and not self.source.address.is_oci
            return _with_note(finding, _NO_SIGNATURES * is_unsigned)
        owners = self.release.pod_owners
        live = {container.image for each in owners for container in each.containers}
        change = ChartChange(
            lines=diff.lines,
            images=tuple(dict.fromkeys(self._images.get(outcome.image, ()))),
            known_images=tuple(sorted({*diff.old_images, *live})),
            workloads=tuple(sorted({*diff.workloads, *(each.key for each in owners)})),
            changes_crds=diff.changes_crds,
            changes_stateful=bool(diff.stateful_changes),
            hooks=diff.hooks,
        )
        return _with_note(finding._replace(chart=change), diff.note)

    async def _diff(self, chart: ImageRef) -> ChartDiff | HoldReason:
        if chart not in self._diffs:
            self._diffs[chart] = await self.comparer.compare(self.release, self.source, self.running, chart)
        return self._diffs[chart]

    async def _renders(self, candidate: Candidate) -> HoldReason | None:
        return diff if isinstance(diff := await self._diff(candidate.image), HoldReason) else None

    async def _images_pass(self, candidate: Candidate) -> HoldReason | Untrusted | None:
        if isinstance(diff := await self._diff(chart := candidate.image), HoldReason):
            return diff
        if len({each.image for each in diff.new_images}) > MAX_NEW_IMAGES:
            raise UnreadableError(f"it brings more than the limit of {MAX_NEW_IMAGES} new images")
        self._images[chart] = []
        for each in diff.new_images:
            if refusal := await self._check_image(chart, each, diff):
                return refusal
        return None

    async def keeps_major_versions(self, candidate: Candidate) -> HoldReason | None:
        chart = candidate.image
        if chart.digest in self.approved or isinstance(diff := await self._diff(chart), HoldReason):
            return None
        for key, old, new in diff.stateful_changes:
            subject = f"{chart.tag} gives {key.kind} {key.name} {new or 'an image'}, which"
            if hold := major_version_hold(old, new, excerpt(subject)):
                return hold
        return None

    async def _check_image(
        self, chart: ImageRef, use: ImageUse, diff: ChartDiff
    ) -> HoldReason | Untrusted | None:
        if (image := parse_image(use.image)) is None:
            return HoldReason("DoesNotRender", f"{chart.tag} renders {excerpt(use.image)}, which is no image")
        identity = self._identity(use)
        repositories = self.registry.for_identity(identity, self.release)
        repository = await repositories(image.repository)
        if not (digest := image.digest or await repository.resolve(image.effective_tag or "")):
            raise UnreadableError(f"it brings the image {image}, which doesn't exist")
        pinned = replace(image, tag=image.effective_tag, digest=digest)
        verdict = await verify_with_any(self.policy.source.image_validators, pinned, repositories)
        if not verdict.trusted:
            return Untrusted(f"{chart.tag} brings the image {image}, which is not trusted: {verdict.detail}")
        if block := await find_block(self.controls, pinned, repositories):
            return HoldReason("ImageBlocked", f"{chart.tag} brings a blocked image: {block}")
        platform = PlatformGate(
            use.placement, _replaced_by(image, diff), repositories, self.policy.platforms, self.nodes
        )
        if held := await platform(Candidate(pinned)):
            why = held.reason.removeprefix(f"{pinned.tag} ")
            return held._replace(reason=f"{chart.tag} brings the image {image}, which {why}")
        self._images[chart].append(ChartImage(image=use.image, digest=digest, identity=identity))
        return None

    def _identity(self, use: ImageUse) -> PullIdentity:
        """A chart can name any namespace, so pull secrets count only where the release has a workload already."""
        namespaces = {each.namespace for each in self.release.pod_owners}
        namespaces |= {self.release.namespace} if self.release.kind == "HelmRelease" else set()
        return (
            use.identity
            if use.identity.namespace in namespaces
            else PullIdentity(self.release.namespace, "", ())
        )


def one_at_a_time(state: WorkloadState, outcomes: Mapping[str, Outcome]) -> dict[str, Outcome]:
    """A release's charts share its pods, so a failure couldn't be laid to one of two."""
    updates = {name: each for name, each in outcomes.items() if isinstance(each, Updated)}
    begun = {name for each in (state.proposal, state.rollout) if each for name in each.changes}
    main, approved = main_container(state.workload, updates), state.entry.requests.approved
    first = max(
        updates,
        key=lambda name: (name in begun, updates[name].image.digest in approved, name == main),
        default="",
    )
    waits = f"waits for chart {first}, since a release's charts are updated one at a time"
    return dict(outcomes) | {
        name: Held.waiting(HoldReason("AwaitingRollout", waits), each)
        for name, each in updates.items()
        if name != first
    }


def _replaced_by(image: ImageRef, diff: ChartDiff) -> ImageRef:
    """The old version's image from the same repository. Without one, the image itself."""
    old = filter(None, map(parse_image, diff.old_images))
    return next((each for each in old if each.full_repository == image.full_repository), image)


def _with_note(finding: Finding, note: str) -> Finding:
    if not note:
        return finding
    outcome = replace(finding.outcome, reason=f"{finding.outcome.reason}; {note}")
    return finding._replace(outcome=outcome, note="; ".join(filter(None, [finding.note, note])))
