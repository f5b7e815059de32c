"""The name by which a kind is known here. A custom kind's has its group, as in `Rollout.argoproj.io`."""

RELEASE_KINDS = ("Application", "HelmRelease")
"""They deploy charts, and are selected by `select.charts`."""
ARGO_ROLLOUT = "Rollout.argoproj.io"

_GROUPS = {
    "Deployment": "apps",
    "StatefulSet": "apps",
    "DaemonSet": "apps",
    "CronJob": "batch",
    "Application": "argoproj.io",
    "HelmRelease": "helm.toolkit.fluxcd.io",
}


def kind_name(api_version: str, kind: str) -> str:
    """It takes a group alone too. Kubernetes' own kinds, Flux's and an Application go without theirs."""
    group = api_version.partition("/")[0]
    is_known = "." not in group or group.endswith((".k8s.io", ".toolkit.fluxcd.io"))
    return kind if is_known or _GROUPS.get(kind) == group else f"{kind}.{group}"


def is_custom(name: str) -> bool:
    return "." in name


def bare_kind(name: str) -> str:
    return name.partition(".")[0]


def kind_fields(name: str) -> dict[str, str]:
    """As in a record. The core group has no name."""
    kind, _, group = name.partition(".")
    group = group or _GROUPS.get(kind, "")
    return {"kind": kind, "api_group": group} if group else {"kind": kind}


def container_name(given: str, position: int, count: int) -> str:
    """Knative alone allows a container without a name, and this is what it calls one."""
    return given or ("user-container" if count == 1 else f"user-container-{position}")
