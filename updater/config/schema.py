"""The whole config, and the rules that hold between its parts."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from updater.config.document import KeyPath
from updater.config.git import ArgoCdBlock, GitRepositoryBlock
from updater.config.kinds import KindBlock
from updater.config.maintenance import FreezeBlock
from updater.config.notifications import NotificationBlock
from updater.config.policy import Platforms, PolicyBlock
from updater.config.select import Glob
from updater.config.values import (
    Block,
    ExtraCaFile,
    Host,
    Name,
    OneOrMore,
    Period,
    Selector,
    TokenFile,
    ZeroOrMore,
    checked_by,
    read_with,
)
from updater.hooks.tokens import read_token
from updater.kube.cluster import Cluster
from updater.kube.kinds import Kinds
from updater.kube.kinds.custom import CustomKind
from updater.kube.kinds.kind import Kind
from updater.kube.workload_cache import Scope
from updater.model.image import canonical_host
from updater.model.text import suggestion
from updater.net.address import read_address
from updater.net.cache import SingleFlightCache
from updater.policy.policy import Policy
from updater.policy.selection import Globs
from updater.registry.clouds.hosts import Cloud, cloud_of
from updater.registry.host import HostSettings
from updater.registry.mirrors import Mirror, read_prefix

ConfigProblem = tuple[KeyPath, str]


class RegistryBlock(Block):
    """A registry that needs a setting."""

    host: Host
    """Such as registry.example.com:5000."""
    ca_file: ExtraCaFile = None
    plain_http: bool = False
    """It has no TLS."""
    login: Cloud | None = None
    """Log in with the pod's cloud identity."""
    namespaces: OneOrMore[Glob] = []
    """Globs of those that the updater's own login serves for every repository. No other gets `login`."""

    @model_validator(mode="after")
    def _login_fits(self) -> Self:
        owner = cloud_of(self.host.lower())
        if self.login and owner not in {None, self.login}:
            raise ValueError(f"{self.host} takes `login: {owner}`, and must not get a token of {self.login}")
        return self

    def build(self) -> HostSettings:
        serves = Globs(self.namespaces).match if self.namespaces else None
        return HostSettings(self.plain_http, self.ca_file, self.login, serves)


class MirrorBlock(Block):
    """A pull-through cache. Tags are listed upstream; images are verified and written under its name."""

    prefix: Annotated[str, read_with(read_prefix, type="string")]
    """How its images' names start, such as harbor.example.com/hub."""
    of: Annotated[str, read_with(read_prefix, type="string")]
    """What that stands for, such as docker.io."""

    def build(self) -> Mirror:
        return Mirror(self.prefix, self.of)


def _holds_a_token(file: str) -> str:
    if not read_token(file):
        raise ValueError("names an empty file; put a long random token in it")
    return file


SecretFile = Annotated[TokenFile, AfterValidator(_holds_a_token)]


class ServerBlock(Block):
    """A second listener, for other programs."""

    listen: Annotated[str, checked_by(read_address)] = ":8081"
    """Its address. It speaks plain HTTP."""
    hook_token_file: SecretFile | None = None
    """Turns on registry webhooks, for senders with this token."""
    read_token_file: SecretFile | None = None
    """Lets another install with this token ask which releases passed here."""

    @model_validator(mode="after")
    def _serves_something(self) -> Self:
        if not self.hook_token_file and not self.read_token_file:
            raise ValueError(
                "give hookTokenFile, readTokenFile or both; without them it has nothing to serve"
            )
        return self


def _version(text: str) -> int:
    if text != "1":
        raise ValueError(f"this release reads version 1, not {text!r}")
    return 1


class AliasBlock(Block):
    """A Service with a fixed name that copies the newest ready Service."""

    namespace: Name
    """Where the Services are."""
    name: Name
    """The alias's own name."""
    follow: Selector
    """A label selector on Services."""


class Config(Block):
    """The config of kube-image-updater."""

    version: Annotated[int, read_with(_version, const=1)]
    """Always 1."""
    instance: Name = "updater"
    """Names this install's Lease and ConfigMaps."""
    interval: Period = timedelta(minutes=5)
    """How often to look for new versions."""
    namespaces: OneOrMore[Name] = []
    """The namespaces to watch. The default is the whole cluster."""
    platforms: Platforms = []
    """What a release must be built for, such as linux/arm64. The default is the nodes'."""
    freezes: ZeroOrMore[FreezeBlock] = []
    """Freezes for every policy, beside its own."""
    team_status: bool = False
    """Lets teams use the commands with rights in one namespace."""
    server: ServerBlock | None = None
    registries: ZeroOrMore[RegistryBlock] = []
    mirrors: ZeroOrMore[MirrorBlock] = []
    git: ZeroOrMore[GitRepositoryBlock] = []
    argocd: ArgoCdBlock | None = None
    kinds: ZeroOrMore[KindBlock] = []
    policies: ZeroOrMore[PolicyBlock]
    aliases: ZeroOrMore[AliasBlock] = []
    notifications: ZeroOrMore[NotificationBlock] = []

    @model_validator(mode="after")
    def _name_kinds(self) -> Self:
        """`problems` reports the names that are left."""
        kinds = self.build_kinds()
        for selected in (each.select.kinds for each in self.policies):
            for position, word in enumerate(selected):
                with contextlib.suppress(ValueError):
                    selected[position] = kinds.named(word).name
        return self

    def build_kinds(self) -> Kinds:
        return Kinds(each.build() for each in self.kinds)

    @property
    def hosts(self) -> dict[str, HostSettings]:
        return {each.host: each.build() for each in self.registries}

    @property
    def takes_hooks(self) -> bool:
        return bool(self.server and self.server.hook_token_file)

    @property
    def scopes(self) -> list[Scope]:
        """The kinds and namespaces to watch."""
        found: dict[Scope, None] = {}
        kinds = self.build_kinds()
        for policy in self.policies:
            selection = policy.select.build(self.namespaces)
            # A workload that the policy doesn't select may still share a line in Git with one that it does.
            namespaces = [each for each in self.namespaces if policy.git or selection.selects_namespace(each)]
            for kind in (each for each in policy.select.kinds if not _lacks_images(kinds[each])):
                found |= dict.fromkeys((kind, each) for each in (namespaces if self.namespaces else [None]))
        return list(found)

    def build_policies(self, cluster: Cluster, cache: SingleFlightCache) -> list[Policy]:
        followed, policies = {each.rollout.local_after for each in self.policies}, []
        # Policies with the same `verify` share its validators, and so the cached verdict on each image.
        choices = [each for block in self.policies for each in block.verify]
        validator_at = functools.cache(lambda position: choices[position].build())
        for block in self.policies:
            own = [validator_at(choices.index(each)) for each in block.verify]
            policy = block.build(cluster, cache, self.namespaces, self.platforms, own)
            freezes = [*policy.maintenance.freezes, *(each.build() for each in self.freezes)]
            is_followed = policy.name in followed or bool(self.server and self.server.read_token_file)
            maintenance = replace(policy.maintenance, freezes=freezes)
            policies.append(replace(policy, maintenance=maintenance, is_followed=is_followed))
        return policies

    def problems(self) -> Iterator[ConfigProblem]:
        yield from _repeated("policies", "name", [each.name for each in self.policies])
        yield from _repeated("registries", "host", [canonical_host(each.host) for each in self.registries])
        yield from _repeated("mirrors", "prefix", [each.prefix for each in self.mirrors])
        for index, mirror in enumerate(self.mirrors):
            if any(each.build().covers(mirror.of) for each in self.mirrors):
                yield ("mirrors", index, "of"), "is in a mirror too; name the registry that has all the tags"
        yield from _repeated("git", "name", [each.name for each in self.git])
        yield from _repeated("aliases", "name", [f"{each.namespace}/{each.name}" for each in self.aliases])
        yield from _repeated("kinds", "kind", [each.build().name for each in self.kinds])
        yield from self._problems_in_selected_kinds()
        for index, policy in enumerate(self.policies):
            if self.namespaces and not any(map(Globs(policy.select.namespaces).match, self.namespaces)):
                message = f"matches none of the config's own namespaces ({', '.join(self.namespaces)})"
                yield ("policies", index, "select", "namespaces"), message
            if self.argocd and "Application" in policy.select.kinds:
                message = "can't select Applications in the cluster of `argocd`; add kinds: [HelmRelease], or remove it"
                yield ("policies", index, "select", "charts"), message
            if message := self._problem_in_after(policy):
                yield ("policies", index, "rollout", "after"), message
            if message := self._problem_in_write_to(policy):
                yield ("policies", index, "writeTo", "git"), message
        known = [each.name for each in self.policies]
        for index, notification in enumerate(self.notifications):
            for name in (each for each in notification.policies if each not in known):
                message = f"there is no policy {name!r}{suggestion(name, known)}"
                yield ("notifications", index, "policies"), message

    def _problems_in_selected_kinds(self) -> Iterator[ConfigProblem]:
        kinds = self.build_kinds()
        for index, policy in enumerate(self.policies):
            at, found = ("policies", index, "select", "kinds"), []
            for position, word in enumerate(policy.select.kinds):
                try:
                    found.append(kinds.named(word))
                except ValueError as error:
                    yield (
                        (*at, position),
                        f"{error} (other kinds are declared under `kinds`, at the top level)",
                    )
            if found and all(map(_lacks_images, found)):
                yield at, "a Canary has no images; select its Deployment, which is followed through it"

    def _problem_in_write_to(self, policy: PolicyBlock) -> str:
        if (git := policy.git) is None:
            return ""
        if not self.git:
            return "list the repositories that may be written to under `git`, at the top level"
        usable = [each for each in self.git if git.repository in {None, each.name}]
        if not usable:
            name = git.repository or ""
            return f"there is no repository {name!r} under `git`{suggestion(name, (each.name for each in self.git))}"
        problems = [each.why_no_pull_requests for each in usable]
        return problems[0] if git.pull_request and all(problems) else ""

    def _problem_in_after(self, policy: PolicyBlock) -> str:
        by_name, after = {each.name: each for each in self.policies}, policy.rollout.local_after
        if after is None:
            return ""
        if after not in by_name:
            return f"there is no policy {after!r}{suggestion(after, by_name.keys() - {policy.name})}"
        chain = [policy.name]
        while after in by_name and after not in chain:
            chain.append(after)
            after = by_name[after].rollout.local_after
        if after != policy.name:
            return ""
        return f"these policies wait for each other in a cycle: {' → '.join([*chain, policy.name])}"


def _lacks_images(kind: Kind) -> bool:
    return isinstance(kind, CustomKind) and not kind.has_images


def _repeated(section: str, key: str, values: list[str]) -> Iterator[ConfigProblem]:
    for index, value in enumerate(values):
        if value in values[:index]:
            yield (section, index, key), f"{value!r} is used twice; each {key} must differ"
