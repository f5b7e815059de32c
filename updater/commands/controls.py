"""Works out pauses and blocks, says what they do, and writes them. The commands and the page share this."""

import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from updater.kube.api import Api
from updater.kube.config_maps import put_data
from updater.ledger.controls import CONTROLS_LABEL, Control, controls_name
from updater.ledger.ledger import Ledger
from updater.model.chart import as_tag
from updater.model.errors import ConfigError, UpdaterError
from updater.model.image import ImageRef
from updater.model.policy_ids import close_name, describe_scope, names_of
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

    def under(self, block: Control) -> str:
        """What the block means for it."""
        if self.is_canary or (block.rollback and not self.no_rollback):
            return "its canary is removed" if self.is_canary else "is rolled back"
        if not block.rollback:
            return "keeps it; --rollback takes it back"
        command = f"updater rollback {self.key.kind.lower()}/{self.key.name} -n {self.key.namespace}"
        return f"keeps it, because {self.no_rollback}; to go back anyway: {command}"


def new_control(requester: Requester, **fields: Any) -> Control:
    now = system_clock().replace(microsecond=0)
    return Control(id=secrets.token_hex(6), at=now, reason=requester.reason, by=requester.user, **fields)


def check_policy_name(policy: str) -> None:
    if not re.fullmatch(r"([-a-z0-9]{1,63}/(?=.))?[-.\w]{0,63}", policy, re.ASCII):
        raise ConfigError(f"{policy!r} is not a policy's name")


def why_unknown(ledger: Ledger, policy: str) -> str:
    """A warning, if no workload is under it. Raises UpdaterError if it looks like a slip of the finger."""
    known = names_of(*ledger.workloads.stored_policies)
    if policy in known:
        return ""
    if close := close_name(policy, known):
        raise UpdaterError(f"nothing is paused: no workload is under a policy {policy!r}{close}")
    return f"no workload is under a policy {policy!r} at present"


async def pause(api: Api, ledger: Ledger, who: Requester, policy: str, length: timedelta | None) -> str:
    """Says what it has done. The ledger's controls must have been read."""
    until = system_clock() + length if length else None
    control = new_control(who, policy=policy, until=until)
    before = ledger.controls.all.get(control.key)
    if before and until and before.is_on(until):
        return _sentence(f"{before}, which lasts longer and stays. `{before.resume_command}` ends it.")
    await write_controls(api, ledger, [control])
    return _sentence(
        f"{control}. Rollouts are still judged and rolled back. `{control.resume_command}` ends it."
    )


async def resume(api: Api, ledger: Ledger, who: Requester, policy: str) -> tuple[str, list[str]]:
    """With the pauses that are left."""
    controls = ledger.controls
    pauses = controls.pauses(system_clock())
    intact = [each for each in pauses if controls.is_intact(each)]
    if ended := next((each for each in intact if each.policy == policy), None):
        await write_controls(api, ledger, [new_control(who, policy=policy, is_lifted=True)])
    others = (each for each in pauses if each is not ended)
    left = [f"{each}; `{each.resume_command}` ends that" if each in intact else str(each) for each in others]
    scope = describe_scope(policy)
    return f"{'Ended the' if ended else 'There is no'} pause of {scope}.", left


def read_release(text: str) -> ImageRef:
    """Raises ConfigError."""
    try:
        # As Helm spells a chart.
        image = ImageRef.parse(as_tag(text.removeprefix("oci://")))
    except ValueError as error:
        raise ConfigError(str(error)) from None
    if not image.tag and not image.digest:
        raise ConfigError(f"{text!r} names no release; give REPOSITORY:TAG or REPOSITORY@DIGEST")
    return image


def plan_block(ledger: Ledger, who: Requester, release: ImageRef, *, rollback: bool) -> Control:
    digests = () if release.digest else known_digests(ledger, release)
    control = new_control(who, image=str(release), digests=digests, rollback=rollback)
    # A second block never weakens the first.
    if (before := ledger.controls.all.get(control.key)) and not before.is_lifted:
        digests = tuple(dict.fromkeys((*digests, *before.digests)))
        return control.replace(
            rollback=rollback or before.rollback, digests=digests, reason=who.reason or before.reason
        )
    return control


def blocks_to_lift(ledger: Ledger, release: ImageRef) -> list[Control]:
    """Raises UpdaterError if there is none."""
    pinned = [ImageRef(release.repository, release.tag, each) for each in known_digests(ledger, release)]
    if found := [each for each in ledger.controls.blocks if any(map(each.covers, [release, *pinned]))]:
        return found
    blocked = ", ".join(each.image for each in ledger.controls.blocks[:10]) or "none"
    raise UpdaterError(f"{release} is not blocked; the blocked releases are: {blocked}")


async def unblock(api: Api, ledger: Ledger, who: Requester, images: Sequence[str]) -> list[str]:
    """Each is a block's own image."""
    await write_controls(api, ledger, [new_control(who, image=each, is_lifted=True) for each in images])
    return [f"{each} is no longer blocked." for each in images]


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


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
