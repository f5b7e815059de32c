"""Collects the UpdatePolicies in the manifests of `check -f` and `plan -f`."""

import json

from updater.config.crd import spec_schema, wrong_types
from updater.config.update_policy import UpdatePolicy, describe, read_spec
from updater.kube.resources import UPDATE_POLICIES, Object
from updater.model.errors import ConfigError
from updater.model.text import excerpt

_TOP_LEVEL = ("apiVersion", "kind", "metadata", "spec", "status")


class PolicyFiles:
    def __init__(self, namespace: str | None) -> None:
        self._namespace = namespace or "default"
        self.policies: dict[str, UpdatePolicy] = {}
        """By full name."""
        self.files: dict[str, str] = {}

    def add(self, item: Object, file: str) -> None:
        """Leaves out any other kind, and another project's of the same name."""
        version, wanted = str(item.get("apiVersion", "")), UPDATE_POLICIES.api_version
        is_ours = "image-updater" in version or (not version and item.get("kind") == UPDATE_POLICIES.kind)
        if not is_ours:
            return
        metadata = item["metadata"] if isinstance(item.get("metadata"), dict) else {}
        names = {"name": metadata.get("name"), "namespace": metadata.get("namespace") or self._namespace}
        is_named = all(each and isinstance(each, str) for each in names.values())
        if (version, item.get("kind")) != (wanted, UPDATE_POLICIES.kind) or not is_named:
            needs = f"apiVersion: {wanted}, kind: {UPDATE_POLICIES.kind}, and text in metadata.name"
            raise ConfigError(f"{file}: an UpdatePolicy needs {needs}")
        created = {"creationTimestamp": str(metadata.get("creationTimestamp") or "")}
        policy = UpdatePolicy.read({"metadata": names | created, "spec": item.get("spec")})
        if misplaced := [str(each) for each in item if each not in _TOP_LEVEL]:
            policy = policy._replace(
                problem=f"{excerpt(misplaced[0])} is an unknown key; does it belong under spec?"
            )
        elif not read_spec(policy).problem:
            policy = policy._replace(
                problem=describe(list(wrong_types(json.loads(policy.spec), spec_schema())))
            )
        if earlier := self.files.get(policy.full_name):
            raise ConfigError(
                f"UpdatePolicy {policy.full_name} is in {earlier}, and again in {file}; keep one"
            )
        self.policies[policy.full_name], self.files[policy.full_name] = policy, file
