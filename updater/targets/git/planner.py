"""Plans a workload's edits: where they go, that they change nothing else, and whether they would be deployed."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from cachetools import TTLCache

from updater.kube.resources import Object, dig
from updater.manifests.differ import Differ
from updater.manifests.judge import Proof
from updater.manifests.owner import GIT_REPOSITORIES, flux_branch, key_of, owners_of
from updater.manifests.place import Checkout, NoPlaceError, OutOfSyncError
from updater.manifests.prover import Prover
from updater.manifests.query import Query
from updater.manifests.render.comparer import Comparer
from updater.model.errors import CheckError
from updater.model.holds import HoldReason
from updater.model.image import ImageRef
from updater.model.policy_ids import config_policy
from updater.model.workload import Workload
from updater.policy.policies import Policies
from updater.policy.policy import GitSettings
from updater.targets.chart_readers import ChartReaders
from updater.targets.git.chart_prover import ChartProver
from updater.targets.git.locator import Locator
from updater.targets.git.plan import GitPlan
from updater.targets.git.readers import ReaderFinder, SharedError
from updater.targets.git.syncs import Syncs
from updater.targets.target import Plan, Write

# What reads a file may change in the cluster too, so even on the same commit a proof doesn't last.
_PROOF_SECONDS = 60
_MAX_PROOFS = 20_000


@dataclass(frozen=True, slots=True)
class Planner:
    policies: Policies
    locator: Locator
    readers: ReaderFinder
    chart_readers: ChartReaders
    comparer: Comparer
    syncs: Syncs
    _proved_on: TTLCache[str, str] = field(default_factory=lambda: TTLCache(_MAX_PROOFS, _PROOF_SECONDS))
    """The commit, by edit."""

    async def plan(
        self, workload: Workload, settings: GitSettings, images: Mapping[str, ImageRef]
    ) -> Plan | HoldReason:
        try:
            return await self._plan(workload, settings, images)
        except OutOfSyncError as error:
            return HoldReason("AwaitingSync", f"waits until the workload runs what Git holds: {error}")
        except SharedError as error:
            return HoldReason("SharedFile", str(error))
        except NoPlaceError as error:
            raise CheckError(f"nothing is written to Git: {error}") from None

    async def check(self, write: Write, commits: Container[str]) -> None:
        """Raises NoPlaceError unless the edits were just proved on one of these commits, or can be proved now."""
        for member in write.members:
            stored = GitPlan.model_validate(member.plan).edits
            if all(self._proved_on.get(stored[name].encode(), "") in commits for name in member.changes):
                continue
            if (policy := self.policies.of(member)) is None or policy.git is None:
                raise NoPlaceError(f"policy {config_policy(member.policy)} no longer writes to Git")
            images = {name: ImageRef.parse(each.image) for name, each in member.changes.items()}
            plan = await self._plan(write.workloads[member.key], policy.git, images)
            edits = GitPlan.model_validate(plan.data).edits
            is_same = all(each.is_like(stored[name]) for name, each in edits.items())
            if not is_same or any(
                each.key not in write.workloads for one in plan.readers.values() for each in one
            ):
                raise NoPlaceError(
                    "the branch has changed since the edit was planned, and so has what the edit does"
                )

    async def _plan(self, workload: Workload, settings: GitSettings, images: Mapping[str, ImageRef]) -> Plan:
        reader, checkouts = self.locator.reader, self.locator.checkouts(settings)
        prover, find = (
            Prover(reader, Differ(reader, checkouts, self.comparer)),
            partial(self.locator.find, settings),
        )
        owners, proofs, readers = [] if workload.release else await owners_of(reader, workload), {}, {}
        for name, image in images.items():
            if workload.release:
                chart = ChartProver(prover, checkouts, self.chart_readers, settings, workload, name)
                proofs[name], owners, readers[name] = await chart.prove(image)
            else:
                query = Query.of(workload, name)
                proofs[name] = await prover.prove(find, query, image, owners)
                readers[name] = await self.readers.readers_of(proofs[name], query, settings)
        checkout = _only_branch([*proofs.values()])
        self._check_signing(checkout, (await prover.in_cluster(owners)).items.get(GIT_REPOSITORIES.kind, ()))
        is_inline = any(each.place.release for each in proofs.values())
        before = await self.syncs.before_update(owners, workload, images, is_inline=is_inline)
        stored = GitPlan(
            repository=checkout.repository,
            branch=checkout.branch,
            edits={name: each.edit for name, each in proofs.items()},
            labels=settings.labels,
            owners=tuple(key_of(each, each["kind"]) for each in owners),
            is_inline=is_inline,
            last_sync=before.last_sync,
            was_hook_failing=before.was_hook_failing,
            has_early_hook=any(each.has_early_hook for each in proofs.values()),
        )
        for each in proofs.values():
            self._proved_on[each.edit.encode()] = each.place.checkout.commit
        not_rendered = (
            f"the edit was not proved by a render, because {why}"
            for each in proofs.values()
            if (why := each.not_rendered)
        )
        return Plan(
            stored.as_json(),
            f"{checkout.branch} of repository {checkout.repository}",
            bool(settings.merge),
            {name: each.edit.file for name, each in proofs.items()},
            [name for name, each in proofs.items() if not each.place.pins_digest],
            {name: each.place.id for name, each in proofs.items()},
            readers,
            "; ".join(filter(None, [before.note, *dict.fromkeys(not_rendered)])),
            before.hold,
        )

    def _check_signing(self, checkout: Checkout, sources: Sequence[Object]) -> None:
        """One unsigned commit would stop Flux for the whole repository."""
        if self.locator.branches.remote(checkout.repository).settings.signing_key_file:
            return
        for each in sources:
            url, branch, pin = flux_branch(each)
            verifies_commits = (verify := dig(each, "spec", "verify")) and str(
                dig(verify, "mode")
            ).lower() != "tag"
            if verifies_commits and not pin and checkout.is_followed_by(url, branch):
                raise NoPlaceError(
                    f"{key_of(each, GIT_REPOSITORIES.kind)} takes only signed commits; "
                    f"set signingKeyFile for repository {checkout.repository}"
                )


def _only_branch(proofs: Sequence[Proof]) -> Checkout:
    if len({each.place.checkout[:2] for each in proofs}) > 1:
        raise NoPlaceError(
            "its images are set in several repositories or branches; give each a policy of its own"
        )
    return proofs[0].place.checkout
