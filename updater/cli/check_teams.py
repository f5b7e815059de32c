"""`updater check -f`: says of each UpdatePolicy what the daemon would, as far as that needs no workloads."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from rich.text import Text

from updater.cli.lines import warn
from updater.cli.policy_files import PolicyFiles
from updater.cli.summary import labelled, team_summary
from updater.cli.terminal import console
from updater.cli.week import week
from updater.config.delegation import Delegation
from updater.config.schema import Config
from updater.config.update_policy import UpdatePolicy, read_spec
from updater.kube.cluster import Cluster
from updater.kube.manifests import read_workloads
from updater.model.errors import ConfigError
from updater.model.text import printable
from updater.net.cache import SingleFlightCache
from updater.policy.policies import Policies, TeamPolicy
from updater.policy.readiness import Readiness


def check_update_policies(
    paths: list[Path], namespace: str | None, config: Config | None, now: datetime
) -> None:
    """Raises ConfigError, once all the valid ones are shown."""
    files, out, problems = PolicyFiles(namespace), console(), []
    read_workloads(paths, warn=warn, on_object=files.add)
    if not files.policies:
        raise ConfigError("the manifests hold no UpdatePolicy")
    teams = _build(config, list(files.policies.values())) if config else {}
    for name, policy in files.policies.items():
        team = teams.get(name)
        reason, message = Readiness(team).condition if team else ("Invalid", read_spec(policy).problem)
        if message and reason in {"Invalid", "NotDelegated"}:
            problems.append(f"{files.files[name]}: UpdatePolicy {name} is {reason}: {message}")
            continue
        out.print(printable(f"UpdatePolicy {name} is valid."), style="bold", soft_wrap=True)
        for line in _lines(policy, team, now, out.width):
            out.print(line, soft_wrap=True)
        out.print()
    if problems:
        raise ConfigError("\n".join(map(printable, problems)))
    if config is None:
        warn("without --config, it isn't known whether these keys are delegated, or what `after` names")


def _build(config: Config, objects: list[UpdatePolicy]) -> dict[str, TeamPolicy]:
    cluster, cache = Cluster(None, config.build_kinds()), SingleFlightCache()
    policies, found = Policies(config.build_policies(cluster, cache)), dict[str, TeamPolicy]()
    delegation = Delegation(config, policies, cluster, cache)
    for namespace in {each.namespace for each in objects}:
        delegation.set(namespace, (each for each in objects if each.namespace == namespace))
        found |= policies.teams_in(namespace)
    return found


def _lines(policy: UpdatePolicy, team: TeamPolicy | None, now: datetime, width: int) -> Iterator[Text]:
    spec = read_spec(policy).spec
    yield from team_summary(spec, policy.namespace, width)
    if team is None:
        yield from (
            week(spec.maintenance.build(Cluster(None)), now, width)
            if spec.maintenance and spec.maintenance.triggers
            else ()
        )
        return
    for parent, refined in team.refined.items():
        notes = [f"policy {parent.name}", team.not_delegated.get(parent), team.ignored.get(parent)]
        yield labelled("refines", "; ".join(filter(None, notes)), width)
        yield from () if refined.problem or refined.notify_only else week(refined.maintenance, now, width)
