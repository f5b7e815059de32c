"""`updater ui`."""

from typing import Annotated

import typer

from updater.cli.lines import warn
from updater.cli.options import Context, Instance, Kubeconfig, UpdaterNamespace, as_config_error, option

_LOOPBACK = "127.0.0.1"


def ui(
    listen: Annotated[
        str, option("--listen HOST:PORT", "Where to serve it. Port 0 is any free one.")
    ] = f"{_LOOPBACK}:0",
    no_browser: Annotated[bool, option("--no-browser", "Only print the address.")] = False,
    namespace: Annotated[
        str | None,
        option("--namespace -n NAME", "Whose team status to show, if you may not read the ledger."),
    ] = None,
    instance: Instance = None,
    updater_namespace: UpdaterNamespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Serve a read-only web page of the fleet, from this machine and with your own rights."""
    import asyncio
    import contextlib
    import threading
    import webbrowser

    from updater.cli.install import InstallFlags
    from updater.cli.signals import StoppedError, run_until_stopped
    from updater.cli.status_output import remedies_for
    from updater.net.address import read_address
    from updater.net.listener import listening
    from updater.ui.app import LOOPBACK_NAMES, build_app

    with as_config_error():
        given, port = read_address(listen)
    # The page has no login, so `:8080` means loopback here, and not every interface.
    host = (given or _LOOPBACK).lower()
    in_url = f"[{host}]" if ":" in host else host
    flags = InstallFlags(kubeconfig, context, instance, updater_namespace)
    if host not in LOOPBACK_NAMES:
        warn(f"the page has no login, so whoever can reach {host} can read what you can")

    async def serve() -> None:
        async with flags.open(namespace) as install:
            app = build_app(install, remedies_for(flags), {host, *LOOPBACK_NAMES})
            async with listening(f"{in_url}:{port}", app) as bound:
                url = f"http://{in_url}:{bound}/"
                typer.echo(f"Serving {url} until Ctrl-C.")
                if not no_browser:
                    # Some browsers return only when they are closed.
                    threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
                await asyncio.Future()

    with contextlib.suppress(StoppedError):
        run_until_stopped(serve())
