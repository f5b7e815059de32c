"""A real etcd, API server and controller manager, on loopback."""

import json
import secrets
import ssl
import urllib.request
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from updater.net.tls import lenient
from updater.sandbox.processes import Child, connect, environment, free_port, run
from updater.sandbox.programs import program

_CONTROLLERS = (
    "deployment,replicaset,statefulset,daemonset,job,garbagecollector,serviceaccount,endpointslice,namespace"
)


class ControlPlane:
    def __init__(
        self,
        directory: Path,
        *,
        controllers: bool = True,
        address: str = "127.0.0.1",
        port: int | None = None,
    ) -> None:
        self.directory = directory
        self.address, self.port = address, port or free_port()
        self.token = secrets.token_hex(16)
        self.ca_file = directory / "certs" / "apiserver.crt"
        self.kubeconfig = directory / "admin.kubeconfig"
        self._controllers = controllers
        self._etcd_port = free_port()
        self._children: dict[str, Child] = {}

    def __enter__(self) -> Self:
        try:
            self._start_etcd()
            self._write_credentials()
            self.start_api_server()
            self.write_kubeconfig(self.kubeconfig)
            if self._controllers:
                self.start_controllers()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for child in reversed(self._children.values()):
            child.kill()

    def write_kubeconfig(
        self, path: Path, namespace: str = "default", token: str | None = None, server: str | None = None
    ) -> Path:
        server = server or f"https://{self.address}:{self.port}"
        cluster = {"server": server, "certificate-authority": str(self.ca_file)}
        context = {"cluster": "sandbox", "user": "sandbox", "namespace": namespace}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token or self.token}}],
            "contexts": [{"name": "sandbox", "context": context}],
            "current-context": "sandbox",
        }
        path.write_text(json.dumps(document))
        return path

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        command: list[str | Path] = [program("kubectl"), f"--kubeconfig={self.kubeconfig}", *arguments]
        return run(command, environment(self.directory), stdin)

    @property
    def api_server(self) -> Child:
        return self._children["kube-apiserver"]

    def start_api_server(self) -> None:
        key = self.directory / "service-account.key"
        self.start(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            f"--cert-dir={self.ca_file.parent}",
            f"--bind-address={self.address}",
            f"--advertise-address={self.address}",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            "--service-account-issuer=https://sandbox.invalid",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            f"--token-auth-file={self.directory / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--disable-admission-plugins=TaintNodesByCondition",
        ).wait_until_ready(self._is_ready)

    def _is_ready(self) -> None:
        url, login = f"https://{self.address}:{self.port}/readyz", {"Authorization": f"Bearer {self.token}"}
        secure = urllib.request.HTTPSHandler(context=lenient(ssl.create_default_context(cafile=self.ca_file)))
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), secure)
        direct.open(urllib.request.Request(url, headers=login), timeout=5).close()

    def _start_etcd(self) -> None:
        clients, peers = f"http://127.0.0.1:{self._etcd_port}", f"http://127.0.0.1:{free_port()}"
        self.start(
            "etcd",
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
            "--quota-backend-bytes=8000000000",
        ).wait_until_ready(lambda: connect(self._etcd_port))

    def _write_credentials(self) -> None:
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self.directory / "service-account.key").write_bytes(key)
        (self.directory / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")

    def start_controllers(self, *more: str) -> None:
        self.start(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
            f"--root-ca-file={self.ca_file}",
            f"--controllers={','.join([_CONTROLLERS, *more])}",
        )

    def start(self, name: str, *flags: str) -> Child:
        child = Child([program(name), *flags], self.directory / f"{name}.log", environment(self.directory))
        self._children[name] = child
        return child
