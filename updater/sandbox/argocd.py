"""A real Argo CD on loopback: its repo server, its two controllers and Redis. It polls Git as by default."""

import base64
import contextlib
import json
import os
import secrets
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from updater.kube.resources import CONFIG_MAPS, SECRETS, Object, Resource
from updater.sandbox.control_plane import ControlPlane
from updater.sandbox.definitions import as_list, define, definition
from updater.sandbox.gitea import UPDATER, LocalGitea
from updater.sandbox.network_namespace import NetworkNamespace
from updater.sandbox.processes import Child, connect, environment, free_port, until
from updater.sandbox.programs import path_with_renderers, program

NAMESPACE = "argocd"
IN_CLUSTER = "https://kubernetes.default.svc"
APPLICATIONS = Resource("argoproj.io/v1alpha1", "applications", "Application")
APPLICATION_SETS = Resource("argoproj.io/v1alpha1", "applicationsets", "ApplicationSet")
PROJECTS = Resource("argoproj.io/v1alpha1", "appprojects", "AppProject")

_SETTINGS = {
    "application.resourceTrackingMethod": "annotation",
    "kustomize.buildOptions": "--load-restrictor LoadRestrictionsNone --enable-helm",
    # As in Argo CD's own manifests. These change all the time.
    "resource.exclusions": json.dumps(
        [{"apiGroups": ["coordination.k8s.io", "discovery.k8s.io"], "kinds": ["Lease", "EndpointSlice"]}]
    ),
}
_ALLOWS_EVERYTHING = {
    "sourceRepos": ["*"],
    "destinations": [{"server": "*", "namespace": "*"}],
    "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
}


class LocalArgoCD:
    """Any process may make one for the same `directory`, to use the Argo CD that another is `running`."""

    def __init__(self, directory: Path, cluster: ControlPlane) -> None:
        self.directory, self.cluster = directory, cluster
        self._network = NetworkNamespace(directory)

    @contextlib.contextmanager
    def running(self, warn: Callable[[str], None]) -> Iterator[dict[str, Child]]:
        """Yields the processes by name. They die with the thread that starts them."""
        self.directory.mkdir(parents=True, exist_ok=True)
        metrics_port = free_port()
        if obstacle := self._network.why_unavailable():
            warn(
                f"Argo CD's controller will serve its metrics on port {metrics_port} of every address of this "
                f"machine. It has no flag against that, and no network namespace can be had ({obstacle})."
            )
        self._install()
        with contextlib.ExitStack() as stack:
            children = {}
            for child in self._start(metrics_port, is_confined=not obstacle):
                stack.callback(child.kill)
                children[child.log.stem] = child
            yield children

    async def cluster_secret(self, name: str, other: ControlPlane) -> Object:
        """Lets the controller reach another control plane, and returns the Secret that registers it."""
        self._network.forward(other.port)
        if not self._network.why_unavailable():
            await until(lambda: self._network.is_forwarded(other.port), "the forwarder")
        authority = base64.b64encode(other.ca_file.read_bytes()).decode()
        login = {"bearerToken": other.token, "tlsClientConfig": {"caData": authority}}
        fields = {
            "name": name,
            "server": f"https://{other.address}:{other.port}",
            "config": json.dumps(login),
        }
        return _secret("cluster", name, fields)

    def _install(self) -> None:
        (self.directory / "plugins").mkdir()
        with_status = definition(APPLICATION_SETS, has_status_subresource=True)
        define(self.cluster, definition(APPLICATIONS), definition(PROJECTS), with_status)
        labels = {"app.kubernetes.io/part-of": "argocd"}
        objects = as_list(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
            _object(CONFIG_MAPS, "argocd-cm", labels, data=_SETTINGS),
            _object(SECRETS, "argocd-secret", labels, stringData={"server.secretkey": secrets.token_hex(16)}),
            _object(PROJECTS, "default", {}, spec=_ALLOWS_EVERYTHING),
        )
        self.cluster.kubectl("apply", "--server-side", "--filename=-", stdin=objects)
        self.cluster.write_kubeconfig(self.directory / "kubeconfig", NAMESPACE)

    def _start(self, metrics_port: int, *, is_confined: bool) -> Iterator[Child]:
        redis_port, repo_port = free_port(), free_port()
        redis, repo_server = f"--redis=127.0.0.1:{redis_port}", f"127.0.0.1:{repo_port}"
        in_memory: list[str | Path] = ["--save", "", "--dir", self.directory]
        command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(redis_port), *in_memory]
        yield (child := Child(command, self.directory / "redis.log", environment(self.directory)))
        child.wait_until_ready(partial(connect, redis_port))

        addresses = ["--address=127.0.0.1", f"--port={repo_port}", "--metrics-address=127.0.0.1"]
        command = [program("argocd"), *addresses, "--metrics-port=0", "--disable-tls", redis]
        yield (child := self._start_part("repo-server", command))
        child.wait_until_ready(partial(connect, repo_port))

        addresses = [f"--{each}-addr=127.0.0.1:0" for each in ("metrics", "probe", "webhook")]
        command = [program("argocd"), *addresses, f"--argocd-repo-server={repo_server}"]
        yield self._start_part("applicationset-controller", [*command, "--repo-server-plaintext"])

        command = [program("argocd"), f"--metrics-port={metrics_port}", redis]
        command += [f"--repo-server={repo_server}", "--repo-server-plaintext"]
        if is_confined:
            for port in (self.cluster.port, redis_port, repo_port):
                self._network.forward(port)
            yield self._network.start_forwarder()
            command = self._network.confined(command)
        yield (child := self._start_part("application-controller", command))
        child.wait_until_ready(partial(_has_logged, child, "informer synced"))

    def _start_part(self, name: str, command: list[str | Path]) -> Child:
        env = environment(
            self.directory,
            # Git asks the program `argocd` for a repository's password.
            PATH=os.pathsep.join([str(program("argocd").parent), path_with_renderers()]),
            KUBECONFIG=str(self.directory / "kubeconfig"),
            ARGOCD_BINARY_NAME=f"argocd-{name}",
            ARGOCD_FAKE_IN_CLUSTER="true",
            ARGOCD_GPG_ENABLED="false",
            ARGOCD_ASK_PASS_SOCK=str(self.directory / "askpass.sock"),
            ARGOCD_PLUGINSOCKFILEPATH=str(self.directory / "plugins"),
        )
        return Child(command, self.directory / f"{name}.log", env)


def repository_secret(name: str, gitea: LocalGitea, url: str) -> Object:
    """Argo CD's login to a private repository."""
    return _secret(
        "repository", name, {"url": url, "username": UPDATER, "password": gitea.token_file.read_text()}
    )


def chart_repository_secret(name: str, url: str, **fields: str) -> Object:
    """Argo CD takes charts over plain HTTP only from a repository that it knows."""
    kind = {"type": "oci", "insecureOCIForceHttp": "true"} if url.startswith("oci://") else {"type": "helm"}
    return _secret("repository", name, {"name": name, "url": url} | kind | fields)


def _secret(purpose: str, name: str, fields: dict[str, str]) -> Object:
    labels = {"argocd.argoproj.io/secret-type": purpose}
    return _object(SECRETS, f"{purpose}-{name}", labels, stringData=fields)


def _object(resource: Resource, name: str, labels: dict[str, str], **fields: object) -> Object:
    metadata = {"name": name, "namespace": NAMESPACE, "labels": labels}
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata} | fields


def _has_logged(child: Child, words: str) -> None:
    """A probe for a process whose ports we can't reach."""
    if words not in child.errors.read_text(errors="replace"):
        raise OSError(f"it hasn't logged {words!r}")
