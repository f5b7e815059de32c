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
from updater.model.request import Requester
from updater.model.time import system_clock
from updater.model.workload import Key
from updater.rollout.rollback import why_kept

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
    ended = [each for each in known.values() if not each.is_on(now)]
    ended.sort(key=lambda each: each.at, reverse=True)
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
    labels = {CONTROLS_LABEL: ledger.instance}
    await put_data(api, ledger.namespace, controls_name(ledger.instance), data, labels)


def _with_earlier(control: Control, replaced: Control | None) -> Control:
    if replaced is None:
        return control
    earlier = (*replaced.earlier, replaced.replace(earlier=(), digests=()))
    # Hundreds of blocks share the ConfigMap, so each keeps only one.
    return control.replace(earlier=earlier[-1 if control.image else -_MAX_EARLIER_PAUSES :])


def known_digests(ledger: Ledger, image: ImageRef) -> tuple[str, ...]:
    """What the daemon has seen the tag name, the latest first."""
    wanted = (image.full_repository, image.tag)
    releases = [each for each in ledger.releases if (each.repository, each.tag) == wanted]
    releases.sort(key=lambda each: each.seen, reverse=True)
    return tuple(dict.fromkeys(each.digest for each in releases))[:_MAX_DIGESTS]


def workloads_with(ledger: Ledger, block: Control) -> Iterator[UpdatedWorkload]:
    for batch in (each for _, update in ledger.sets for each in update.batches.values()):
        forward = [each for each in batch.members if not each.is_rolling_back]
        members = [each for each in forward if each.was_applied or each.is_in_canary]
        kept = why_kept(members, "Blocked")
        for each in members:
            images = [change.image for name, change in each.changes.items() if name not in each.undone]
            images = each.images if images and each.chart else images
            if any(block.covers(ImageRef.parse(image)) for image in images):
                yield UpdatedWorkload(each.key, each.is_in_canary, kept.describe(each.key) if kept else "")
