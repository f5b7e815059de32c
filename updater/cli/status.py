"""`updater status`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from updater.cli.lines import echo, warn
from updater.cli.options import Context, Instance, Kubeconfig, Output, OutputFormat, UpdaterNamespace, option
from updater.model.policy_ids import config_policy, is_team_policy, names_of, policy_name

if TYPE_CHECKING:
    from updater.kube.heartbeat import DaemonHealth
    from updater.ledger.ledger import Ledger
    from updater.ledger.state import WorkloadState


def status(
    namespace: Annotated[str | None, option("--namespace -n NAME", "Only this namespace.")] = None,
    policy: Annotated[str | None, option("--policy NAME", "Only this policy.")] = None,
    everything: Annotated[
        bool, option("--all", "Also what is current or skipped, and every workload of a row.")
    ] = False,
    output: OutputFormat = Output.TABLE,
    instance: Instance = None,
    updater_namespace: UpdaterNamespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show the fleet's problems, its rollouts in flight, and what waits."""
    import asyncio
    import gc

    from updater.cli.install import InstallFlags
    from updater.ledger.policy_summary import problems_of

    flags = InstallFlags(kubeconfig, context, instance, updater_namespace)

    async def read() -> tuple["Ledger", "DaemonHealth", list[str]]:
        async with flags.open(namespace) as install:
            own = (each for each in await install.policies() if policy in {None, each.name})
            return install.ledger, await install.health(), problems_of(own)

    # Nearly all that is decoded stays in use until the exit, so collecting would only cost time.
    gc.disable()
    ledger, health, problems = asyncio.run(read())
    states = ledger.states({namespace} if namespace else None)
    if output == Output.JSON:
        for each in problems:
            echo(f"! {each}", err=True)
        _print_json(ledger, health, states, policy)
    else:
        from updater.cli.status_output import print_status

        print_status(ledger, health, states, flags, policy, everything=everything, problems=problems)


def _print_json(
    ledger: "Ledger", health: "DaemonHealth", states: Sequence["WorkloadState"], policy: str | None
) -> None:
    from updater.cli.terminal import print_json
    from updater.model.record import part_of
    from updater.model.time import system_clock

    if health.state == "down":
        warn(f"{health}, so this may be out of date")
    for control in (*ledger.controls.pauses(system_clock()), *ledger.controls.blocks):
        echo(f"! {control}", err=True)
    rows: list[dict[str, Any]] = [
        state.key.fields
        | {part_of(state.key.kind): container}
        | offered.model_dump(exclude_none=True, exclude={"code", "closed", *["group"] * (not offered.group)})
        | {"reason": offered.whole_reason, "reason_code": offered.reason_code}
        | _policy_fields(offered.policy)
        | _facts(state, container)
        for state in states
        for container, offered in state.entry.offered.items()
        if policy in {None, *names_of(offered.policy)}
    ]
    print_json(
        sorted(
            rows,
            key=lambda row: (
                row["namespace"],
                row["kind"],
                row["name"],
                row.get("container") or row["chart"],
            ),
        )
    )


def _policy_fields(policy_id: str) -> dict[str, str]:
    parent = {"parent_policy": config_policy(policy_id)} if is_team_policy(policy_id) else {}
    return {"policy": policy_name(policy_id)} | parent


def _facts(state: "WorkloadState", container: str) -> dict[str, str]:
    """What the container runs, apart from its outcome."""
    running, ours, rollout = state.entry.running.get(container), state.finished(container), state.rollout
    facts = {"running_image": running.image, "running_problem": running.problem} if running else {}
    if rollout and container in rollout.changes:
        facts |= {"rollout": rollout.phase, "rollout_error": rollout.error}
    elif ours and ours.verdict == "failed":
        facts["rollout"] = "failed"
    return {name: each for name, each in facts.items() if each}
