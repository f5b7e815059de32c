"""What the demos share. With `--keep` the sandbox stays up, and a second terminal can push releases to it."""

import asyncio
import contextlib
import json
import shlex
import sys
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Protocol

import yaml

from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.model.time import system_clock
from updater.sandbox.namespace import SandboxNamespace, UpdaterProcess
from updater.sandbox.programs import program

_NEEDS_APPROVAL = "billing"
_POLL_SECONDS = 0.2
_THINGS_TO_TRY = {
    "Push a good release, and watch it roll out here:": ["demo-push web 1.3.0"],
    "Then one that is refused, and one that is rolled back:": [
        "demo-push web 1.4.0 --unsigned",
        "demo-push web 1.5.0 --crash",
    ],
    "And one that waits for your approval:": [f"demo-push {_NEEDS_APPROVAL} 1.1.0"],
    "Look around:": [
        "updater status",
        'updater plan --config "$DEMO_CONFIG"',
        'updater explain deploy/web --config "$DEMO_CONFIG"',
        "updater history",
        "kubectl get pods",
        "updater ui",
    ],
    "Step in:": [
        f"updater approve deploy/{_NEEDS_APPROVAL} --wait",
        f"updater rollback deploy/{_NEEDS_APPROVAL} --wait",
        'updater pause --reason "trying it out"',
        "updater resume",
    ],
}


class DemoOutput(Protocol):
    def heading(self, title: str) -> None: ...

    def paragraph(self, text: str) -> None: ...

    def command(self, line: str) -> None:
        """It is never wrapped, so that it can be copied."""

    def show(self, record: dict[str, str]) -> None: ...


def write_config(shop: SandboxNamespace, template: str, opens_in: timedelta, **fields: object) -> None:
    """Fills in the registry's host, and a window of one hour."""
    start = system_clock() + opens_in
    end = start + timedelta(hours=1)
    shop.config.write_text(template.format(host=shop.box.registry.host, start=start, end=end, **fields))


async def keep_running(shop: SandboxNamespace, daemon: UpdaterProcess, output: DemoOutput) -> None:
    """Returns at Ctrl-C."""
    await _extend_config(shop)
    await daemon.says("NoNewVersion", name=_NEEDS_APPROVAL)
    await shop.settled("Deployment", _NEEDS_APPROVAL)
    # The simulated node runs in this process, so this is where it must learn which release crashes.
    socket = shop.directory / "push.sock"
    async with await asyncio.start_unix_server(partial(_serve_push, shop), socket):
        with contextlib.suppress(asyncio.CancelledError):
            _print_instructions(output, _write_shell_setup(shop, socket))
            await _show_records(daemon, output)
    if task := asyncio.current_task():
        task.uncancel()


async def _extend_config(shop: SandboxNamespace) -> None:
    """Keeps maintenance open for good, and adds a workload that needs approval."""
    image = shop.release(_NEEDS_APPROVAL, "1.0.0")
    await shop.deploy("Deployment", _NEEDS_APPROVAL, f"{image.repository}:1.0.0", replicas=2)
    # Through JSON, so that the policies share no YAML anchors in a file that is meant to be read.
    config = json.loads(json.dumps(yaml.safe_load(shop.config.read_text())))
    config["policies"].append(
        {
            "name": _NEEDS_APPROVAL,
            "select": {"names": [_NEEDS_APPROVAL]},
            "source": {"registry": {"allow": "minor"}},
            "verify": [{"cosign": {"keyFile": "../cosign.pub"}}],
            "rollout": {"soak": "1s", "approval": True},
        }
    )
    for policy in config["policies"]:
        policy["maintenance"] = {"triggers": [{"always": {}}]}
        policy["rollout"]["timeout"] = "20s"
    draft = shop.config.with_suffix(".draft")
    draft.write_text(yaml.safe_dump(config, sort_keys=False, default_flow_style=None))
    draft.replace(shop.config)


def _write_shell_setup(shop: SandboxNamespace, socket: Path) -> Path:
    folder = shop.directory / "bin"
    folder.mkdir()
    commands = {
        "updater": [sys.executable, "-m", "updater"],
        "demo-push": [sys.executable, "-m", "updater.sandbox.push", str(socket)],
        "kubectl": ["env", f"KUBECACHEDIR={shop.directory / 'kubectl-cache'}", str(program("kubectl"))],
        "kubectl-updater": [sys.executable, "-m", "updater"],
        "helm": [str(program("helm"))],
        "kustomize": [str(program("kustomize"))],
    }
    for name, command in commands.items():
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        (folder / name).chmod(0o700)
    setup = shop.directory / "env"
    setup.write_text(
        f"export KUBECONFIG={shlex.quote(str(shop.kubeconfig))}\n"
        f"export DEMO_CONFIG={shlex.quote(str(shop.config))}\n"
        f'export PATH={shlex.quote(str(folder))}:"$PATH"\n'
    )
    return setup


def _print_instructions(output: DemoOutput, setup: Path) -> None:
    output.heading("The cluster stays up until you press Ctrl-C")
    output.paragraph("Maintenance is now always open. In a second terminal, point the shell at this cluster:")
    output.command(f". {shlex.quote(str(setup))}")
    for title, commands in _THINGS_TO_TRY.items():
        output.paragraph(title)
        for command in commands:
            output.command(command)
    output.heading("What the updater does from here on")


async def _show_records(daemon: UpdaterProcess, output: DemoOutput) -> None:
    with daemon.log.open() as log:
        unfinished = log.read().rpartition("\n")[2]
        while daemon.process.poll() is None:
            *lines, unfinished = (unfinished + log.read()).split("\n")
            for line in map(json.loads, lines):
                if "outcome" in line:
                    output.show(line)
                elif line["level"] != "info":
                    output.paragraph(f"{line['level']}: {line['event']}")
            await asyncio.sleep(_POLL_SECONDS)
    raise CheckError(f"the demo's updater has ended: {daemon.errors.read_text()[-1000:]}")


async def _serve_push(
    shop: SandboxNamespace, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with contextlib.closing(writer):
        try:
            image = await asyncio.to_thread(_push, shop, **json.loads(await reader.readline()))
            answer = {"image": str(image)}
        except (CheckError, ValueError) as error:
            answer = {"error": str(error)}
        writer.write(json.dumps(answer).encode())


def _push(shop: SandboxNamespace, name: str, tag: str, *, unsigned: bool, crash: bool) -> ImageRef:
    known = sorted({each.partition("/")[2] for each, _ in shop.box.registry.digests})
    if name not in known:
        raise ValueError(f"there is no image {name!r}; choose one of {', '.join(known)}")
    image = shop.release(name, tag, signed=not unsigned, fault="CrashLoopBackOff" if crash else None)
    return ImageRef(image.repository, tag)
