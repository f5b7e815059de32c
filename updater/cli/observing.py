"""Validates the flags of `updater observe`, and connects the observer to the cluster, probes and signals."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from updater.cli.signals import StoppedError, run_until_stopped
from updater.kube.api import Api
from updater.kube.discovery import resource_named
from updater.kube.login import KubeconfigFlags, Login
from updater.model.errors import ConfigError, UpdaterError
from updater.observe.observer import Observer
from updater.observe.settings import Settings


@dataclass(frozen=True, slots=True)
class WatchTarget:
    kubeconfig_flags: KubeconfigFlags
    resource: str
    namespace: str | None
    all_namespaces: bool


@contextlib.contextmanager
def exit_1_on(error_type: type[ConfigError]) -> Iterator[None]:
    """Makes `error_type` exit with status 1, as in `oc`, instead of the usual 2 for a ConfigError."""
    try:
        yield
    except error_type as error:
        raise UpdaterError(str(error)) from None


def check_flags(settings: Settings) -> None:
    commands = settings.commands
    if settings.workers < 1:
        raise ConfigError("--workers is at least 1")
    if "=" in commands.type_variable + commands.object_variable:
        raise ConfigError("the name of an environment variable can't hold =")
    if not settings.bulk and not settings.pipe:
        if commands.names and not commands.delete:
            raise ConfigError("--names needs --delete")
        return
    mode = "--bulk" if settings.bulk else "--pipe"
    if not commands.each:
        raise ConfigError(f"{mode} needs a command, after --")
    conflicts = {
        "--pipe": settings.bulk and settings.pipe,
        "--workers": settings.workers > 1,
        "--delete": commands.delete,
        "--object-env-var": commands.object_variable,
        "--names": settings.bulk and commands.names,
        "a template": settings.bulk and commands.template,
        "--type-env-var": settings.pipe and commands.type_variable,
        "--retry-on-exit-code": settings.pipe and settings.limits.retry_status,
    }
    if given := [flag for flag, conflict in conflicts.items() if conflict]:
        raise ConfigError(f"{mode} can't be used with {' or '.join(given)}")


def run_observer(
    settings: Settings, watch_target: WatchTarget, listen: str, *, quiet: bool, print_metrics: bool
) -> None:
    observer = Observer(settings, sys.stdout.buffer, sys.stderr.buffer, quiet=quiet)
    number = None
    try:
        run_until_stopped(_observe(observer, watch_target, listen))
    except StoppedError as stopped:
        number = stopped.signal
    finally:
        if print_metrics:
            from prometheus_client import generate_latest

            from updater.observe.metrics import registry_of

            sys.stdout.buffer.write(generate_latest(registry_of(observer.stats)))
            sys.stdout.flush()
    if number:
        # Like `oc`, so that an interrupted --once isn't taken for a finished one.
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        # PID 1 in a container ignores signals that have no handler, so exit explicitly.
        sys.exit(128 + number)


async def _observe(observer: Observer, watch_target: WatchTarget, listen: str) -> None:
    async with contextlib.AsyncExitStack() as stack:
        with exit_1_on(ConfigError):
            api = await stack.enter_async_context(Api(await Login.find(watch_target.kubeconfig_flags)))
            resource = await resource_named(api, watch_target.resource)
        if listen:
            from updater.daemon.server import serving
            from updater.observe.metrics import registry_of

            probes = {"/healthz": lambda: "", "/healthz/ready": observer.readiness_problem}
            await stack.enter_async_context(serving(listen, probes, registry_of(observer.stats)))
        namespace = None if watch_target.all_namespaces else watch_target.namespace or api.login.namespace
        await observer.run(api, resource, namespace)
