"""Side by side with the real `oc observe`."""

import re

import pytest

from tests.observe.support import lines, observe, oc_observe, prints, put, remove, shell
from updater.kube.resources import CONFIG_MAPS

SHOW = """printf '[%s]' "$@"; printf ' %s %s' "$TYPE" "$OBJECT\""""
VARIABLES = ["--type-env-var", "TYPE", "--object-env-var=OBJECT"]
DELETE = [word for each in ("sh", "-c", SHOW, "sh") for word in ("-d", each)]
GONE = ["--names", "echo", "--names", "elsewhere/gone"]

ONCE = {
    "no command": (0, ["cm"]),
    "arguments and variables": (0, ["cm", "-a", "{.data.v}", "-a", "{.data}", *VARIABLES, *shell(SHOW)]),
    "go template": (0, ["ConfigMap", "-o=gotemplate", "--template={{.data.v}}", "-q=true", *shell(SHOW)]),
    "selector": (0, ["configmap", "-l", "tier=web", "--quiet", "--quiet=false", "--", "echo", "--", "-x"]),
    "all namespaces": (0, ["sa", "-A", "-l", "nobody=has-this", "--", "echo"]),
    "no namespace": (0, ["ns", "-l=kubernetes.io/metadata.name=default", "--no-headers", "--", "echo"]),
    "names": (0, ["cm", *GONE, *DELETE, *VARIABLES, "-a", "{.data.v}", *shell(SHOW)]),
    "failures": (0, ["cm", "--", "false"]),
    "no such command": (0, ["cm", "--", "./missing"]),
    "retries": (0, ["cm", "--retry-on-exit-code=3", "--retry-count=1", *shell("echo $2; exit 3")]),
    "no retry of another status": (0, ["cm", "--retry-on-exit-code=3", *shell("echo $2; exit 4")]),
    "error limit": (1, ["cm", "--maximum-errors", "2", "--", "false"]),
    "missing key": (1, ["cm", "-a", "{.data.v}", "--allow-missing-template-keys=false", "--", "echo"]),
    "names fail": (1, ["cm", "--names=false", "-d", "echo", "--", "echo"]),
    "unknown resource": (1, ["gadgets"]),
    "bad selector": (1, ["cm", "-l", "a=b=="]),
    "bad template": (1, ["cm", "--template", "{.a"]),
}


@pytest.mark.parametrize("case", ONCE)
async def test_one_pass_prints_and_exits_as_oc_does(scene, case):
    status, arguments = ONCE[case]
    await put(scene, "a", {"tier": "web"}, v='$(touch pwned); "<é>" \\')
    await put(scene, "b", v="plain")
    await put(scene, "c")

    ours, theirs = (start(scene, "--once", *arguments) for start in (observe, oc_observe))

    assert (await ours.exit_status(), await theirs.exit_status()) == (status, status), ours.errors.read_text()
    assert lines(ours) == lines(theirs)
    assert "Traceback" not in ours.errors.read_text()


@pytest.mark.parametrize("flags", [[], DELETE, ["--resync-period=1h"]], ids=["plain", "delete", "resync"])
async def test_changes_print_as_in_oc(scene, flags):
    await put(scene, "a", {"tier": "web"}, v="1")
    arguments = ["cm", "-l", "tier", "-a", "{.data.v}", *VARIABLES, *flags, *shell(SHOW)]
    runs = observe(scene, *arguments), oc_observe(scene, *arguments)

    async def both_print(text):
        for run in runs:
            await prints(run, text)

    await both_print("[a][1]")
    await put(scene, "b", {"tier": "db"}, v="2")
    await put(scene, "b", v="3")
    await remove(scene, "b")
    await both_print("[b][3]")
    await scene.api.patch(CONFIG_MAPS, scene.namespace, "a", {"metadata": {"labels": None}})
    await put(scene, "last", {"tier": "db"}, v="4")
    await both_print("[last][4]")

    assert lines(runs[0]) == lines(runs[1])


async def test_a_resync_prints_as_in_oc(scene):
    await put(scene, "a", v="1")
    arguments = ["cm", "--resync-period=300ms", "-a", "{.data.v}", *VARIABLES, *shell(SHOW)]
    ours, theirs = observe(scene, *arguments), oc_observe(scene, *arguments)

    for run in (ours, theirs):
        await prints(run, "[a][1] Sync", times=3)

    assert lines(ours)[:7] == lines(theirs)[:7]


async def test_it_exits_after_a_while_with_the_metrics_of_oc(scene):
    await put(scene, "a")
    flags = ["cm", "-q", "--exit-after=3s", "--print-metrics-on-exit", "--listen-addr=127.0.0.1:0"]
    runs = [start(scene, *flags, "--names=true", "-d=true", "--", "false") for start in (observe, oc_observe)]

    assert [await run.exit_status() for run in runs] == [0, 0]
    ours, theirs = (
        set(re.findall(r"(?m)^(observe_\S*_counts?\S*|observe_counts\S*) (\d+)", run.log.read_text()))
        for run in runs
    )
    assert ours == theirs
    assert len(ours) == 3
