"""How the ledger names a policy. For one of the config, its id is its name.

An UpdatePolicy has the id `NAMESPACE/NAME@PARENT`, once for each policy of the config that it refines. So whoever reads
the ledger knows the parent, with no config and after the UpdatePolicy is deleted.
"""

from collections.abc import Collection

from updater.model.text import suggestion


def team_policy_id(name: str, parent: str) -> str:
    return f"{name}@{parent}"


def is_team_policy(name_or_id: str) -> bool:
    return "/" in name_or_id


def namespace_of(name_or_id: str) -> str:
    """Empty for a policy of the config."""
    return name_or_id.partition("/")[0] if is_team_policy(name_or_id) else ""


def policy_name(policy_id: str) -> str:
    """As people see it."""
    return policy_id.partition("@")[0]


def config_policy(policy_id: str) -> str:
    """The name of the policy in the config: itself, or its parent."""
    return policy_id.rpartition("@")[2]


def names_of(*policy_ids: str) -> set[str]:
    """The names that cover any of them in a pause, under `after` and for `--policy`."""
    return {name for each in policy_ids for name in each.split("@")}


def describe_scope(policy: str) -> str:
    """Of a pause, in which an empty name stands for all."""
    return f"policy {policy}" if policy else "all policies"


def close_name(word: str, known: Collection[str]) -> str:
    """A "did you mean" suffix. People leave out an UpdatePolicy's namespace."""
    full = min((each for each in known if each.endswith(f"/{word}")), default="")
    return suggestion(full or word, known)
