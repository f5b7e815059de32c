"""Bad input from a tenant, and a broken standard output."""

import json
import os
import socket
import subprocess
import sys
from datetime import timedelta

import pytest

from tests.support.in_process import components_of
from tests.support.probes import metric
from updater.kube.kinds import KINDS
from updater.model.time import format_instant, system_clock
from updater.sandbox.processes import environment, free_port, until


async def ledger_size(scene):
    return len(scene.kubectl("get", "configmaps", "-o", "json"))


async def test_an_oversized_request_is_an_event_on_its_workload_and_no_problem_of_the_install(scene):
    await scene.running("Deployment", "web")
    expires = format_instant(system_clock() + timedelta(hours=1))
    request = {"id": "a", "uid": (await scene.workload("Deployment", "web")).uid, "expires": expires}
    annotations = {
        "image-updater/approve": json.dumps(request | {"digests": ["x" * 240_000]}),
        "image-updater/retry": json.dumps(request | {"digests": ["not a digest"]}),
    }
    await scene.api.patch(
        KINDS["Deployment"].resource, scene.namespace, "web", {"metadata": {"annotations": annotations}}
    )
    scene.configure()
    port = free_port()
    daemon = scene.daemon("--listen", f"127.0.0.1:{port}")

    await until(lambda: scene.kubectl("get", "events").count("is not a request") == 2)

    state = await scene.ledger_says(lambda state: state.entry.offered)
    assert (
        state.entry.requests.approved,
        state.entry.requests.retried,
        len(daemon.log.read_text()) < 5000,
    ) == ((), (), True)
    assert await metric(f"127.0.0.1:{port}", "updater_problems") == 0


@pytest.mark.parametrize(
    "containers",
    [
        [{"name": "app", "image": "a/" * 100_000 + "b:1.0"}],
        [{"name": f"c{number}", "image": "Not-An-Image"} for number in range(2000)],
    ],
    ids=["a long image", "many containers"],
)
async def test_what_a_workload_puts_in_the_ledger_and_the_log_is_bounded(scene, containers):
    await scene.deploy("Deployment", "web", "", pod={"containers": containers}, replicas=0)
    scene.configure()

    run = await scene.once()

    assert [each["outcome"] for each in run.records()] == ["Skipped"]
    assert max(len(run.log.read_text()), await ledger_size(scene)) < 5000


@pytest.mark.parametrize(
    ("field", "key", "words"),
    [
        ("labels", "objectset.rio.cattle.io/hash", "Rancher Fleet"),
        ("annotations", "teleport.dev/skipreconcile", "teleport.dev/skipreconcile"),
    ],
)
async def test_other_tools_marks_are_respected(scene, field, key, words):
    await scene.running("Deployment", "web")
    await scene.api.patch(
        KINDS["Deployment"].resource, scene.namespace, "web", {"metadata": {field: {key: "true"}}}
    )
    scene.configure()

    assert words in (await scene.once()).records("Skipped")[0]["reason"]


async def test_a_bug_is_logged_once_with_its_traceback_and_without_its_text(scene, monkeypatch):
    await scene.running("Deployment", "web")
    scene.configure()
    messages = []

    def broken(*_, **__):
        raise KeyError(os.environ["A_SECRET"])

    monkeypatch.setenv("A_SECRET", "s3cret")
    monkeypatch.setattr("updater.reconcile.requests.RequestReader.accept", broken)
    async with components_of(scene) as components:
        components.reporter.log.message = lambda level, text, **details: messages.append((text, details))
        for _ in range(2):
            await components.reconcile(components.all_keys()[0])

    [(text, details)] = messages
    assert ("KeyError" in text, "in _reconcile" in details["traceback"], "s3cret" in str(messages)) == (
        True,
        True,
        False,
    )


@pytest.mark.parametrize("redirect", [">/dev/full", ">&-"])
@pytest.mark.parametrize("command", ["run", "plan", "check"])
async def test_an_output_that_cannot_be_written_is_one_sentence(scene, command, redirect):
    scene.configure()
    script = f'exec "$0" -m updater {command} --config "$1" {redirect}'
    env = environment(scene.directory, KUBECONFIG=str(scene.kubeconfig))

    run = subprocess.run(
        ["sh", "-c", script, sys.executable, scene.config],
        env=env,
        capture_output=True,
        text=True,
        check=False,
        timeout=60,
    )

    assert (run.returncode, run.stderr.count("\n"), "can't write to standard output" in run.stderr) == (
        1,
        1,
        True,
    )


async def test_sigterm_ends_a_daemon_whose_output_nobody_reads(scene):
    scene.configure()
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with pytest.raises(BlockingIOError):
        [os.write(writer, b"x" * 4096) for _ in range(10_000)]
    os.set_blocking(writer, True)
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "updater",
        "run",
        "--config",
        scene.config,
        "--listen",
        f"127.0.0.1:{port}",
    ]
    env = environment(scene.directory, KUBECONFIG=str(scene.kubeconfig))

    with subprocess.Popen(command, stdout=writer, env=env) as daemon:
        try:
            await until(lambda: is_listening(port))
            daemon.terminate()
            await until(lambda: daemon.poll() is not None)
        finally:
            daemon.kill()
            os.close(reader)
            os.close(writer)

    assert daemon.returncode == 1


def is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))
