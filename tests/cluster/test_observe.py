"""What `observe` does beyond `oc observe`: choosing objects, and the ways to hand them over."""

import json

import pytest

from tests.observe.support import lines, observe, prints, put, python, remove, shell
from tests.support.probes import metric, probe
from updater.kube.resources import SECRETS
from updater.sandbox.processes import free_port, until

TELL = ["-q", "--type-env-var=T", "-a", "{.data.v}"]
ECHO = 'echo "$T $2 $3"'
ECHO_DELETIONS = ["-d=sh", "-d=-c", f"-d={ECHO}", "-d=sh"]


async def test_workers_run_objects_together_and_each_object_in_order(scene):
    names, gate = ["a", "b", "c"], scene.directory / "gate"
    for name in names:
        await put(scene, name, v="0")
    script = f'printf "start $2 "; echo $3; until [ -e {gate} ]; do sleep 0.02; done; echo "end $2 $3"'
    run = observe(scene, "cm", "--workers=8", *TELL, *shell(script))

    await prints(run, "start", times=3)
    for value in "1234":
        for name in names:
            await put(scene, name, v=value)
    gate.touch()
    await prints(run, "end", times=15)

    for name in names:
        expected = [f"{edge} {name} {value}" for value in "01234" for edge in ("start", "end")]
        assert [each for each in lines(run) if f" {name} " in each] == expected


async def test_a_field_selector_narrows_the_list(scene):
    await put(scene, "a", v="1")
    await put(scene, "b", v="2")

    run = observe(scene, "cm", "--once", "--field-selector=metadata.name!=a", *TELL, *shell(ECHO))

    assert (await run.exit_status(), lines(run)) == (0, ["Sync b 2"])


async def test_an_object_enters_and_leaves_a_filter_as_it_does_a_selector(scene):
    await put(scene, "a", v="1", state="on")
    await put(scene, "b", v="1", state="off")
    rules = ["--filter={.data.state}=on", "--filter={.data.v}"]
    run = observe(scene, "cm", *rules, *TELL, *ECHO_DELETIONS, *shell(ECHO))
    await prints(run, "Sync a")

    await put(scene, "without-v", state="on")
    await put(scene, "b", v="2")
    await put(scene, "a", state="off")
    await put(scene, "b", state="on")
    await prints(run, "Added b")

    assert lines(run) == ["Sync a 1", "Deleted a 1", "Added b 2"]


async def test_only_a_change_of_the_chosen_fields_is_an_update(scene):
    await put(scene, "a", v="1")
    run = observe(scene, "cm", "--when-changed={.data.v}", "--when-changed=.data.w", *TELL, *shell(ECHO))
    await prints(run, "Sync a")

    for change in ({"other": "x"}, {"w": "new"}, {"other": "y"}, {"v": "2"}):
        await put(scene, "a", **change)
    await prints(run, "a 2")

    assert lines(run) == ["Sync a 1", "Updated a 1", "Updated a 2"]


@pytest.mark.parametrize("everywhere", [False, True])
async def test_a_bare_name_of_a_live_object_is_not_a_deletion(scene, everywhere):
    await put(scene, "alive")
    names = ["--names=printf", r"--names=alive\n\nlong-gone\n", f"--all-namespaces={everywhere}"]

    run = observe(scene, "cm", "--once", "-q", *names, "-d=printf", r"-d=%s/%s\n")

    assert (await run.exit_status(), lines(run)) == (
        0,
        [f"{'' if everywhere else scene.namespace}/long-gone"],
    )


async def test_a_resync_asks_for_the_names_again(scene):
    known = scene.directory / "known"
    known.touch()
    await put(scene, "a")
    names = ["--names=cat", f"--names={known}", "--resync-period=200ms"]
    run = observe(scene, "cm", *names, *TELL, *ECHO_DELETIONS, *shell(ECHO))
    await prints(run, "Sync a")

    known.write_text("a\nstray\n")
    await prints(run, "Deleted stray")

    assert set(lines(run)) == {"Sync a ", "Deleted stray "}


async def test_bulk_gets_the_whole_list_and_one_run_for_many_changes(scene):
    gate = scene.directory / "gate"
    script = f"""
import json, os, sys, time
print([(each["kind"], each["metadata"]["name"]) for each in json.load(sys.stdin)["items"]], sys.argv[1:])
while not os.path.exists("{gate}"): time.sleep(0.02)"""
    run = observe(scene, "cm", "--bulk", "-q", *python(script))
    await prints(run, "[] []")

    for name in "cbad":
        await put(scene, name, v="x" * 100_000)
    await remove(scene, "d")
    await put(scene, "e")
    gate.touch()
    await prints(run, "'e'")

    assert lines(run)[-1] == f"{[('ConfigMap', name) for name in 'abce']} []"
    assert len(lines(run)) < 7


async def test_a_pipe_gets_a_line_for_each_event(scene):
    await put(scene, "a", v="x\n" * 100_000)
    run = observe(scene, "cm", "--pipe", "-a={.kind}", "--names=echo", "--names=gone", "--", "cat")
    await prints(run, "gone")

    await put(scene, "b", v="1")
    await put(scene, "a", v="2")
    await remove(scene, "b")
    await prints(run, '"Deleted"', times=2)

    events = [json.loads(each) for each in lines(run)]
    assert [
        (each["type"], each["name"], each["object"] and each["object"]["data"]["v"]) for each in events
    ] == [
        ("Sync", "a", "x\n" * 100_000),
        ("Deleted", "gone", None),
        ("Added", "b", "1"),
        ("Updated", "a", "2"),
        ("Deleted", "b", "1"),
    ]
    assert (events[0]["namespace"], events[0]["argument"]) == (scene.namespace, "ConfigMap")


@pytest.mark.parametrize(
    ("flags", "script", "status", "said"),
    [
        (["--once"], "wc -l | tr -d ' '", 0, "2\n"),
        ([], "head -c 2", 0, '{"\n'),
        ([], "exit 3", 1, 'updater: command "sh" exited with status code 3\n'),
        (["--timeout=200ms"], "sleep 600", 1, 'updater: command "sh" timed out after 0.2s\n'),
    ],
)
async def test_it_ends_with_its_pipe(scene, flags, script, status, said):
    await put(scene, "a", v="x" * 200_000)
    await put(scene, "b")

    run = observe(scene, "cm", "--pipe", *flags, *shell(script))

    assert (await run.exit_status(), run.log.read_text() + run.errors.read_text()) == (status, said)


async def test_the_probes_answer_while_a_script_runs(scene):
    address, gate = f"127.0.0.1:{free_port()}", scene.directory / "gate"
    await put(scene, "a")
    script = f"echo running; until [ -e {gate} ]; do sleep 0.02; done"
    run = observe(scene, "cm", "-q", f"--listen-addr={address}", *shell(script))
    await prints(run, "running")

    assert (await probe(address, "/healthz"), await probe(address, "/healthz/ready")) == (200, 503)
    gate.touch()

    async def ready():
        return await probe(address, "/healthz/ready") == 200

    await until(ready)
    assert await metric(address, "observe_exec_durations_milliseconds_count", exit_code="0") == 1


async def test_text_from_the_cluster_stays_text_in_our_lines(scene):
    await put(scene, "a", v="\x1b[2J\n#forged")

    run = observe(scene, "cm", "--once", "-a", "{.data.v}")

    assert await run.exit_status() == 0
    assert lines(run)[1].endswith(r' a "\x1b[2J\n#forged"')


@pytest.mark.parametrize(
    ("template", "shown", "passed"),
    [("{{.data.key | base64decode}}", "<hidden>", "hunter2"), ("{{.type}}", "Opaque", "Opaque")],
)
async def test_a_secret_reaches_the_script_but_not_our_lines(scene, template, shown, passed):
    await scene.api.create(
        SECRETS, scene.namespace, {"metadata": {"name": "s"}, "stringData": {"key": "hunter2"}}
    )

    run = observe(scene, "secrets", "--once", "-o=go-template", "-a", template, *shell("echo $3"))

    assert await run.exit_status() == 0
    assert (lines(run)[1].rpartition(" ")[2], lines(run)[2]) == (shown, passed)


@pytest.mark.parametrize(
    ("value", "reason"), [("\0", "NUL byte"), ("x" * 900_000, "too long")], ids=["nul", "big"]
)
async def test_an_object_that_fits_in_no_argument_is_one_error(scene, value, reason):
    await put(scene, "a", v=value)
    await put(scene, "b", v="fine")

    run = observe(scene, "cm", "--once", *TELL, "--object-env-var=O", *shell(ECHO))

    assert (await run.exit_status(), lines(run)) == (0, ["Sync b fine"])
    assert reason in run.errors.read_text()
