"""Finds the cluster and our credentials for it, in kubectl's order."""

import asyncio
import logging
import os
import ssl
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any, Self

import yaml
from yarl import URL

from updater.model.errors import CheckError, ConfigError
from updater.model.text import excerpt
from updater.net.http import proxy_for
from updater.net.tls import lenient

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_RENEW_SECONDS = 60


@dataclass(frozen=True, slots=True)
class KubeconfigFlags:
    """kubectl's `--kubeconfig` and `--context`."""

    kubeconfig: Path | None = None
    context: str | None = None

    def files(self) -> list[Path]:
        if self.kubeconfig:
            if not self.kubeconfig.exists():
                raise ConfigError(f"the kubeconfig {self.kubeconfig} doesn't exist")
            return [self.kubeconfig]
        listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
        paths = [os.path.expanduser(each) for each in listed.split(os.pathsep)]  # noqa: PTH111 - Path raises without a home
        return [Path(each) for each in paths if os.path.isfile(each)]  # noqa: PTH113 - Path raises on EACCES


@dataclass(frozen=True, slots=True)
class _PodSettings:
    """A pod's login, under the names of the Kubernetes client's `Configuration`."""

    host: str
    ssl_ca_cert: Path
    api_key: dict[str, str] = field(default_factory=dict, repr=False)
    verify_ssl = True
    tls_server_name = proxy = cert_file = key_file = None


class Login:
    """Cluster credentials. `namespace` is the context's; `own_namespace` holds our ledger and Lease."""

    def __init__(
        self,
        settings: Any,
        reload: Callable[[bool], Awaitable[None]],
        namespace: str | None,
        impersonation: Sequence[tuple[str, str]] = (),
    ) -> None:
        """`reload` is told whether the server has refused the last credentials."""
        self.impersonation = impersonation
        self._settings = settings
        self._reload = reload
        self._renewing = asyncio.Lock()
        self.server = URL(settings.host if "://" in settings.host else f"https://{settings.host}")
        self.server_name: str | None = settings.tls_server_name
        self.proxy: str | None = settings.proxy or proxy_for(self.server)
        in_pod = _pod_namespace()
        self.namespace = namespace or in_pod or "default"
        self.own_namespace = in_pod or self.namespace
        self._tls_files: list[bytes] | None = None
        self._apply_settings()

    @classmethod
    async def find(cls, target: KubeconfigFlags) -> Self:
        files = target.files()
        if not files and (target.context or "KUBERNETES_SERVICE_HOST" not in os.environ):
            raise ConfigError("found no cluster: give --kubeconfig, set KUBECONFIG, or run in a pod")
        if not files:
            return await cls._in_pod()
        # Imported here because neither a pod nor a command without a cluster needs it.
        from kubernetes.aio import config  # noqa: PLC0415
        from kubernetes.aio.client.configuration import Configuration  # noqa: PLC0415

        from updater.kube.kubeconfig import Loader  # noqa: PLC0415

        # The library's logs can quote an auth plugin's output, and we report a failed login ourselves.
        logging.getLogger("kubernetes").setLevel(logging.CRITICAL)
        settings = Configuration()
        source = os.pathsep.join(map(str, files))
        try:
            context = target.context or _current_context(files)
            merged = config.kube_config.KubeConfigMerger(source).config
            loader = Loader(merged, context, config_base_path=None)

            async def reload(was_refused: bool = False) -> None:  # noqa: FBT001, FBT002 - a callback
                if was_refused:
                    loader.forget_credential()
                await loader.load_and_set(settings)

            await reload()
            namespace = loader.current_context["context"].get("namespace")
            return cls(settings, reload, namespace, loader.impersonation)
        except (config.ConfigException, OSError) as error:
            raise ConfigError(f"can't use {source}: {excerpt(str(error))}") from None
        except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError):
            # These errors would quote the file, which may contain a token.
            raise ConfigError(f"{source} is not a valid kubeconfig") from None

    @classmethod
    async def _in_pod(cls) -> Self:
        host, port = (os.environ.get(f"KUBERNETES_SERVICE_{each}") for each in ("HOST", "PORT"))
        if not host or not port or not port.isdecimal():
            raise ConfigError("can't use the service account: KUBERNETES_SERVICE_HOST or its port is not set")
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        settings = _PodSettings(address, _SERVICE_ACCOUNT / "ca.crt")

        async def reread_token(_was_refused: bool = False) -> None:  # noqa: FBT001, FBT002 - a callback
            settings.api_key["BearerToken"] = f"Bearer {(_SERVICE_ACCOUNT / 'token').read_text()}"

        try:
            await reread_token()
            return cls(settings, reread_token, None)
        except OSError as error:
            raise ConfigError(f"can't use the service account: {excerpt(str(error))}") from None

    async def authorization(self, *, refused: str | None = None) -> str:
        """The Authorization header, reloaded each minute and after a rejection to pick up rotated credentials."""
        if monotonic() >= self._renew_at or refused == self._authorization:
            renew_at = self._renew_at
            async with self._renewing:
                if self._renew_at == renew_at:
                    try:
                        await self._reload(refused is not None)
                        self._apply_settings()
                    except CheckError:
                        raise
                    except Exception as error:  # noqa: BLE001 - login plugins fail in their own ways
                        raise CheckError(f"can't renew the cluster login ({type(error).__name__})") from None
        return self._authorization

    def _apply_settings(self) -> None:
        settings = self._settings
        paths = [settings.ssl_ca_cert, settings.cert_file, settings.key_file]
        contents = [Path(each).read_bytes() for each in paths if each]
        if contents != self._tls_files:
            self.tls = lenient(ssl.create_default_context(cafile=settings.ssl_ca_cert))
            if not settings.verify_ssl:
                self.tls.check_hostname, self.tls.verify_mode = False, ssl.CERT_NONE
            if settings.cert_file:
                self.tls.load_cert_chain(settings.cert_file, settings.key_file)
            self._tls_files = contents
        self._authorization: str = (settings.api_key.get("BearerToken") or "").strip()
        self._renew_at = monotonic() + _RENEW_SECONDS


def _current_context(files: list[Path]) -> str | None:
    """The first `current-context` in the files, as in kubectl. The library would use the last one."""
    named = ((yaml.safe_load(each.read_bytes()) or {}).get("current-context") for each in files)
    return next(filter(None, named), None)


def _pod_namespace() -> str | None:
    try:
        return (_SERVICE_ACCOUNT / "namespace").read_text().strip()
    except OSError:
        return None
