"""Workloads in every stored state, for the tests of what shows them."""

import hashlib
from datetime import UTC, datetime

from updater.ledger.changes import Change
from updater.ledger.entries import Entry, HistoryItem, Offered, Running
from updater.ledger.ledger import Ledger
from updater.ledger.rollouts import Canary, Rollback, Rollout
from updater.ledger.state import WorkloadState
from updater.ledger.update_sets import Batch, UpdateSet
from updater.model.workload import Key, Workload

AT = datetime(2027, 1, 4, 3, tzinfo=UTC)
WINDOW = "2027-01-08T22:00:00Z"
CRASH = "container app of pod db-0 was OOMKilled (exit 137), 3 restarts"


def image(app, tag, build=""):
    return f"registry.example.com/acme/{app}:{tag}@sha256:{hashlib.sha256(f'{app}{tag}{build}'.encode()).hexdigest()}"


def change(app):
    return Change(previous=image(app, "1.0.0"), image=image(app, "1.1.0"), verified_by="cosign.pub")


def entry(name, outcome="NoNewVersion", *, namespace="shop", kind="Deployment", policy="prod", **fields):
    """`fields` are those of what the container is offered."""
    fields = {"reason": "1.0.0 is current", "current_version": "1.0.0"} | fields
    stored = Entry(
        key=Key(kind, namespace, name),
        uid=name,
        offered={"app": Offered(outcome=outcome, policy=policy, **fields)},
    )
    return WorkloadState(Workload(kind, namespace, name, name), stored)


def with_entry(state, **changes):
    state.set_entry(**changes)
    return state


def running(state, app, problem="", note=""):
    return with_entry(state, running={"app": Running(image=image(app, "1.0.0"), problem=problem, note=note)})


def offered(name, app, outcome, **fields):
    defaults = {"next_version": "1.1.0", "image": image(app, "1.1.0")}
    return entry(name, outcome, **{"reason": "1.1.0 is available to replace 1.0.0"} | defaults | fields)


def held(name, app, hold, **fields):
    return offered(name, app, "Held", hold=hold, **{"reason": f"1.1.0 waits for {hold}"} | fields)


def waiting_for_window(name, app, **fields):
    return offered(name, app, "MaintenanceNotTriggered", pending="Updated", next_window=WINDOW, **fields)


def updated(name, app, verdict="passed", *, policy="prod", group="", **fields):
    versions = {"container": "app", "current_version": "1.0.0", "next_version": "1.1.0"}
    result = ("RolloutFailed", CRASH) if verdict == "failed" else ("RolledOut", "all pods are ready")
    history = [
        HistoryItem(at=AT, outcome=outcome, policy=policy, reason=reason, **versions)
        for outcome, reason in [("Updated", "updated from 1.0.0 to 1.1.0"), result]
    ]
    base = entry(name, policy=policy, **{"current_version": "1.1.0", "reason": "1.1.0 is current"} | fields)
    base.rollouts = [_rollout(base, app, "done", group=group, verdict=verdict, finished=AT)]
    return with_entry(base, history=tuple(history))


def rolling(name, app, phase="rolling", *, policy="prod", manual=False, group="", why="", **fields):
    base = offered(name, app, "Updated", policy=policy, **fields)
    canary = Canary(replicas=1, manual=manual) if phase == "canary" else None
    rollback = Rollback(cause="RolloutFailed", why=why) if phase in {"reverting", "recovering"} else None
    base.rollouts = [_rollout(base, app, phase, group=group, canary=canary, rollback=rollback)]
    return base


def _rollout(state, app, phase, **fields):
    [policy], changes = state.policies, {"app": change(app)}
    return Rollout(
        key=state.key, uid=state.entry.uid, policy=policy, phase=phase, changes=changes, started=AT, **fields
    )


async def store(scene, states):
    ledger = Ledger(scene.api, scene.namespace, "updater")
    await ledger.refresh()
    for each in states:
        ledger.workloads.put(each.entry)
        update = UpdateSet(batches={str(n): Batch(members=(one,)) for n, one in enumerate(each.rollouts)})
        ledger.sets.put(
            next(iter(ledger.sets.names_of(each.key)), ledger.sets.new_name(each.key, ())), update
        )
    await ledger.flush()
