"""Writes pauses and blocks, and finds the workloads that have a release."""

import secrets
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any, NamedTuple

from updater.kube.api import Api
from updater.kube.config_maps import put_data
from updater.ledger.controls import CONTROLS_LABEL, Control, controls_name
from updater.ledger.ledger import Ledger
from updater.model.errors import UpdaterError
from updater.model.image import ImageRef
from updater.model.requester import Requester
from updater.model.time import system_clock
from updater.model.workload import Key
from updater.rollout import phases

_KEPT_WHEN_OVER = timedelta(days=30)
_MAX_CONTROLS = 500
_MAX_DIGESTS = 10
_MAX_EARLIER_PAUSES = 11


class UpdatedWorkload(NamedTuple):
    """A workload to which we have applied a release."""

    key: Key
    is_canary: bool
    no_rollback: str


def new_control(requester: Requester, **fields: Any) -> Control:
    now = system_clock().replace(microsecond=0)
    return Control(id=secrets.token_hex(6), at=now, reason=requester.reason, by=requester.user, **fields)


async def write_controls(api: Api, ledger: Ledger, controls: Iterable[Control]) -> None:
    now, known = system_clock(), ledger.controls.all
    ended = sorted(
        (each for each in known.values() if not each.is_on(now)), key=lambda each: each.at, reverse=True
    )
    stale = [
        each
        for index, each in enumerate(ended)
        if now - (each.until or each.at) > _KEPT_WHEN_OVER or index >= _MAX_CONTROLS
    ]
    data: dict[str, str | None] = {each.key: None for each in stale}
    for control in controls:
        if control.image and not control.is_lifted and len(ledger.controls.blocks) >= _MAX_CONTROLS:
            raise UpdaterError(
                f"{_MAX_CONTROLS} releases are blocked, which is the limit; unblock an old one"
            )
        data[control.key] = _with_earlier(control, known.get(control.key)).encode()
    await put_data(
        api, ledger.namespace, controls_name(ledger.instance), data, {CONTROLS_LABEL: ledger.instance}
    )


def _with_earlier(control: Control, replaced: Control | None) -> Control:
    if replaced is None:
        return control
    earlier = (*replaced.earlier, replaced.replace(earlier=(), digests=()))
    # Hundreds of blocks share the ConfigMap, so each keeps only one.
    return control.replace(earlier=earlier[-1 if control.image else -_MAX_EARLIER_PAUSES :])


def known_digests(ledger: Ledger, image: ImageRef) -> tuple[str, ...]:
    """What the daemon has seen the tag name, the latest first."""
    releases = [
        each for each in ledger.releases if (each.repository, each.tag) == (image.full_repository, image.tag)
    ]
    releases.sort(key=lambda each: each.seen, reverse=True)
    return tuple(dict.fromkeys(each.digest for each in releases))[:_MAX_DIGESTS]


def workloads_with(ledger: Ledger, block: Control) -> Iterator[UpdatedWorkload]:
    for entry in ledger.workloads:
        rollout = None if phases.is_rolling_back(entry.rollout) else entry.rollout
        if rollout and any(block.covers(ImageRef.parse(each.image)) for each in rollout.changes.values()):
            is_canary = phases.is_in_canary(rollout)
            yield UpdatedWorkload(
                entry.key, is_canary, rollout.no_rollback if rollout.has_run and not is_canary else ""
            )
            continue
        for each in entry.applied.values():
            if not each.is_undone and block.covers(ImageRef.parse(each.change.image)):
                yield UpdatedWorkload(
                    entry.key,
                    is_canary=False,
                    no_rollback=(each.no_rollback or "") if each.has_run or each.verdict else "",
                )
                break
