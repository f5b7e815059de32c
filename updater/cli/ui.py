"""`updater ui`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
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
    read_only: Annotated[bool, option("--read-only", "Leave out the buttons.")] = False,
    namespace: Annotated[
        str | None,
        option("--namespace -n NAME", "Whose team status to show, if you may not read the ledger."),
    ] = None,
    instance: Instance = None,
    updater_namespace: UpdaterNamespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Serve a web page that shows the fleet and acts on it, from this machine and with your own rights."""
    import asyncio
    import secrets

    from updater.cli.install import InstallFlags
    from updater.cli.signals import StoppedError, run_until_stopped
    from updater.cli.status_output import remedies_for
    from updater.net.address import is_loopback, read_address
    from updater.net.listener import listening
    from updater.ui.app import LOOPBACK_NAMES, build_app

    with as_config_error():
        given, port = read_address(listen)
    # The page has no login, so `:8080` means loopback here, and not every interface.
    host = (given or _LOOPBACK).lower()
    in_url = f"[{host}]" if ":" in host else host
    flags = InstallFlags(kubeconfig, context, instance, updater_namespace)
    if not is_loopback(host):
        warn(f"the page has no login, so it is read-only, and whoever can reach {host} can read what you can")
    secret = secrets.token_urlsafe(32) if is_loopback(host) and not read_only else None

    async def serve() -> None:
        async with flags.open(namespace) as install:
            app = build_app(install, remedies_for(flags), {host, *LOOPBACK_NAMES}, secret)
            async with listening(f"{in_url}:{port}", app) as bound:
                url = f"http://{in_url}:{bound}/" + (f"#secret={secret}" if secret else "")
                typer.echo(f"Serving {url} until Ctrl-C.")
                with contextlib.nullcontext() if no_browser else _in_browser(url):
                    await asyncio.Future()

    with contextlib.suppress(StoppedError):
        run_until_stopped(serve())


@contextlib.contextmanager
def _in_browser(url: str) -> Iterator[None]:
    """A secret goes by way of a private file, since every user of the machine can read a browser's arguments."""
    import tempfile
    import threading
    import webbrowser

    with tempfile.TemporaryDirectory(prefix="updater-ui-") as directory:
        file = Path(directory, "open.html")
        file.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={url}">', encoding="utf-8")
        # Some browsers return only when they are closed.
        typer.echo("If no page opens, paste that address into your browser.")
        threading.Thread(
            target=webbrowser.open, args=[file.as_uri() if "#" in url else url], daemon=True
        ).start()
        yield
