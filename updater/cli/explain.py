"""The `updater explain` command, which answers "why isn't this updating?" for one workload."""

from pathlib import Path
from typing import Annotated

import typer

from updater.cli.options import (
    At,
    Context,
    Kubeconfig,
    Namespace,
    Output,
    OutputFormat,
    UpdaterNamespace,
    WorkloadName,
    as_config_error,
    parse_at,
)
from updater.model.errors import ConfigError, UpdaterError


def explain(
    workload: WorkloadName,
    config: Annotated[
        Path | None,
        typer.Option("--config", metavar="FILE", envvar="UPDATER_CONFIG", help="The config file."),
    ] = None,
    namespace: Namespace = None,
    output: OutputFormat = Output.TABLE,
    at: At = None,
    updater_namespace: UpdaterNamespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show why a workload is updated or not, and what happens next. Writes nothing."""
    import asyncio
    from dataclasses import asdict, replace

    from updater.cli.explain_output import print_explanation
    from updater.cli.install import parse_name
    from updater.cli.terminal import print_json
    from updater.commands.dry_run_ledger import ledger_for_explain
    from updater.commands.install import find_workload
    from updater.config.load import load_config
    from updater.daemon.explain import explain_workload
    from updater.kube.api import Api
    from updater.kube.custom_informer import discover
    from updater.kube.login import KubeconfigFlags, Login
    from updater.reconcile.explanation import Explanation
    from updater.status.remedies import NEEDS_CONFIG, Remedies, flag_words

    word, name = parse_name(workload)
    if config is None:
        raise ConfigError(f"this {NEEDS_CONFIG}")
    now, loaded = parse_at(at), load_config(config)
    kinds = loaded.build_kinds()
    with as_config_error():
        kind = kinds.named(word).name

    async def decide() -> Explanation:
        async with Api(await Login.find(KubeconfigFlags(kubeconfig, context)), lambda: False) as api:
            if why := await discover(api, kinds, kind):
                raise UpdaterError(f"no {kind} is updated: {why}")
            found = await find_workload(api, kinds[kind], name, namespace)
            ledger, warnings = await ledger_for_explain(api, loaded, updater_namespace)
            await ledger.refresh()
            remedies = Remedies(
                flag_words(kubeconfig=kubeconfig, context=context, updater_namespace=updater_namespace),
                flag_words(instance=loaded.instance != "updater" and loaded.instance),
                paused_policies=[each.policy for each in ledger.controls.pauses(now)],
            )
            explanation = await explain_workload(loaded, api, ledger, found, now, remedies.in_sentence)
        return replace(explanation, warnings=[*warnings, *explanation.warnings])

    explanation = asyncio.run(decide())
    if output == Output.JSON:
        print_json(asdict(explanation))
    else:
        print_explanation(explanation)
