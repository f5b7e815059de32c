"""Summarises a policy in a few lines for `updater check`, with defaults filled in."""

from collections.abc import Iterable, Iterator

from rich.text import Text

from updater.cli.lines import wrap
from updater.config.checks import CheckBlock, JobBlock
from updater.config.git import WriteToGit
from updater.config.maintenance import TriggerChoice
from updater.config.policy import PolicyBlock
from updater.config.rollout import RolloutBlock
from updater.config.select import Select
from updater.config.sources import Source
from updater.config.update_policy import UpdatePolicySpec
from updater.config.verify import Signed, SignerChoice, ValidatorChoice
from updater.model.text import printable
from updater.model.time import format_duration

INDENT = 12


def labelled(label: str, text: str, width: int) -> Text:
    lines = wrap(printable(text), max(width - INDENT, 20))
    return Text.assemble((f"  {label}".ljust(INDENT), "dim"), ("\n" + " " * INDENT).join(lines))


def summary(policy: PolicyBlock, namespaces: list[str], width: int) -> Iterator[Text]:
    age = f"; minAge {format_duration(policy.min_age)}" if policy.min_age else ""
    base = f"; from {policy.base_image}" if policy.base_image else ""
    yield labelled("selects", _selection(policy.select, namespaces), width)
    yield labelled("follows", _source(policy.source) + base + age, width)
    yield labelled("trusts", " or ".join(map(_validator, policy.verify)), width)
    if policy.delegate:
        yield labelled("delegates", ", ".join(policy.delegate), width)
    if policy.verify_images:
        yield labelled("images", " or ".join(map(_validator, policy.verify_images)), width)
    if policy.mode == "notify" or not policy.maintenance:
        yield labelled("updates", "never; it only notifies, at any time", width)
    else:
        yield labelled("updates", "; or ".join(map(_trigger, policy.maintenance.triggers)), width)
        yield labelled("writes", _write_to(policy.git), width)
        yield from _steps(policy, _rollout(policy.rollout).values(), width)


def team_summary(spec: UpdatePolicySpec, namespace: str, width: int) -> Iterator[Text]:
    """Only what it sets."""
    has_kinds = spec.select.charts or "kinds" in spec.select.model_fields_set
    select = spec.select if has_kinds else spec.select.model_copy(update={"kinds": ["workloads"]})
    yield labelled("selects", _selection(select, [namespace]), width)
    age = "" if spec.min_age is None else f"minAge {format_duration(spec.min_age)}"
    follows = [_source(spec.source) if spec.source else "", age]
    if any(follows):
        yield labelled("follows", "; ".join(filter(None, follows)), width)
    if spec.maintenance and spec.maintenance.triggers:
        yield labelled("updates", "; or ".join(map(_trigger, spec.maintenance.triggers)), width)
    given = (text for key, text in _rollout(spec.rollout).items() if key in spec.rollout.model_fields_set)
    yield from _steps(spec, given, width)


def _steps(policy: PolicyBlock | UpdatePolicySpec, settings: Iterable[str], width: int) -> Iterator[Text]:
    if text := "; ".join(filter(None, settings)):
        yield labelled("rollout", text, width)
    for step in policy.rollout.before:
        yield labelled("before", f"{step.name}: {_job(step.job)}", width)
    for check in policy.rollout.checks:
        yield labelled("checks", _check(check), width)
    if group := policy.group:
        order = f", in the order {', '.join(group.order)}" * bool(group.order)
        yield labelled("group", f"by the label {group.by}{order}", width)


def _write_to(git: WriteToGit | None) -> str:
    if git is None:
        return "to the cluster"
    how = "by commit"
    if pull := git.pull_request:
        how = f"by pull request, merge {pull.merge}, revert {pull.revert or pull.merge}"
    repository = f"repository {git.repository}; " if git.repository else ""
    where = f"paths {', '.join(git.paths)}" if git.paths else "the file that Argo CD or Flux leads to"
    return f"to Git {how}; {repository}{where}; syncTimeout {format_duration(git.sync_timeout)}"


def _rollout(rollout: RolloutBlock) -> dict[str, str]:
    """By field."""
    after, canary = rollout.after, rollout.canary
    return {
        # As for a channel, the URL may contain a token.
        "after": f"after policy {after.policy}" + " of another install" * bool(after.url) if after else "",
        "approval": "needs approval" * rollout.approval,
        "canary": f"canary of {canary.replicas}, promote {canary.promote}" if canary else "",
        "max_concurrent": f"maxConcurrent {rollout.max_concurrent or 'unlimited'}",
        "timeout": f"timeout {format_duration(rollout.timeout)}",
        "soak": f"soak {format_duration(rollout.soak)}",
        "max_restarts": f"maxRestarts {rollout.max_restarts}",
        "rollback": f"rollback {str(rollout.rollback).lower()}",
        "on_redeploy": f"onRedeploy {rollout.on_redeploy}",
    }


def _check(check: CheckBlock) -> str:
    limits = {"min": check.min, "max": check.max}
    what = ", ".join(f"{name} {each:g}" for name, each in limits.items() if each is not None)
    if http := check.http:
        # As for a channel, the URL may contain a token.
        what = f"a request that is answered with {http.status}" + " and a text" * bool(http.contains)
    what = _job(check.job) if check.job else f"{what}; every {format_duration(check.every)}"
    return f"{check.name}: {what}; failures {check.max_breaches}; noData {check.no_data}"


def _job(job: JobBlock) -> str:
    timeout = f"timeout {format_duration(job.timeout)}" if job.timeout else ""
    parts = [
        f"a Job from CronJob {job.cron_job}",
        "on the new image" * job.use_release,
        timeout,
        "optional" * job.optional,
    ]
    return ", ".join(filter(None, parts))


def _selection(select: Select, namespaces: list[str]) -> str:
    scope = ", ".join(select.namespaces or namespaces) or "every namespace but kube-system"
    fields = {
        "names": select.names,
        "labels": [select.labels.text] if select.labels else [],
        "containers": select.containers,
        "images": select.images,
        "tags": select.tags,
        "charts": select.charts,
    }
    parts = [f"{key} {', '.join(globs)}" for key, globs in fields.items() if globs]
    parts += ["managed ones too"] * select.managed
    return "; ".join([f"{', '.join(select.kinds)} in {scope}", *parts])


def _source(source: Source) -> str:
    if (tags := source.registry) and tags.scheme == "newest":
        return f"the newest build among the registry's tags: pattern {tags.pattern}"
    if tags:
        rules = [f"allow {tags.allow}", tags.range and f"range {tags.range}"]
        rules += [tags.pattern and f"pattern {tags.pattern}", "pre-releases too" * tags.prerelease]
        rules += [
            "semantic versions only" * (tags.scheme == "semver"),
            "downgrades too" * tags.allow_downgrade,
        ]
        return f"the registry's tags: {', '.join(filter(None, rules))}"
    if source.static:
        return f"version {source.static.version}" + ", downgrades too" * source.static.allow_downgrade
    if source.channel:
        # The URL is left out because it may contain a token.
        return "a channel" + ", downgrades too" * source.channel.allow_downgrade
    return "the running tag's digest" + ", downgrades too" * bool(
        source.digest and source.digest.allow_downgrade
    )


def _validator(choice: ValidatorChoice | SignerChoice) -> str:
    if cosign := choice.cosign:
        return _signed(cosign, f"the key in {cosign.key_file.name}" if cosign.key_file else "an inline key")
    if keyless := choice.keyless:
        return _signed(keyless, keyless.identity or keyless.identity_regexp or "")
    if isinstance(choice, ValidatorChoice) and choice.all:
        return f"all of [{' and '.join(map(_validator, choice.all))}]"
    return "everything, signed or not"


def _signed(block: Signed, signer: str) -> str:
    if not (attestation := block.attestation):
        return signer
    conditions = [f"{path} matches {glob}" for path, glob in attestation.match.items()]
    if attestation.max_age:
        conditions.append(f"maxAge {format_duration(attestation.max_age)}")
    return f"{signer}, attesting {attestation.type}" + f" ({', '.join(conditions)})" * bool(conditions)


def _trigger(choice: TriggerChoice) -> str:
    text = "at any time"
    if (window := choice.window) and window.duration:
        text = f"for {format_duration(window.duration)} from cron '{window.cron}' {window.timezone}"
    elif window:
        text = f"{','.join(window.days or ['daily'])} {window.start}-{window.end} {window.timezone}"
    elif choice.critical:
        text = "when the channel says critical"
    elif choice.unhealthy:
        text = f"when unhealthy for {format_duration(choice.unhealthy.duration)}"
    elif schedule := choice.schedule:
        location = f"Secret {schedule.secret}" if schedule.secret else f"ConfigMap {schedule.config_map}"
        text = f"by the schedule in {location}"
    return text + " (onError: open)" * choice.opens_on_error
