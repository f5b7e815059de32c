"""Adds to the Kubernetes client's kubeconfig loader what kubectl has and it lacks: impersonation, and exec plugins.

It uses the loader's private names, which is one reason why the client's major version is pinned.
"""

import asyncio
import base64
import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kubernetes.aio.config.kube_config import FileOrData, KubeConfigLoader

from updater.kube.pods import instant
from updater.model.errors import CheckError, ConfigError
from updater.model.text import excerpt
from updater.model.time import system_clock
from updater.net.http import json_object

_EXEC_EXTENSION = "client.authentication.k8s.io/exec"
# Long enough for a login in a browser.
_PLUGIN_SECONDS = 300
_CLUSTER_FIELDS = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "proxy-url",
    "disable-compression",
)


class Loader(KubeConfigLoader):  # type: ignore[misc]
    _expires = None

    @property
    def impersonation(self) -> list[tuple[str, str]]:
        """The headers for the user's `as` and the keys beside it."""
        user = self._user.value if self._user else {}
        headers = [("Impersonate-Uid", user["as-uid"])] if user.get("as-uid") else []
        headers += [("Impersonate-Group", each) for each in user.get("as-groups") or ()]
        for key, values in (user.get("as-user-extra") or {}).items():
            headers += [(f"Impersonate-Extra-{quote(key, safe='')}", each) for each in values]
        if user.get("as"):
            return [(name, str(each)) for name, each in [("Impersonate-User", user["as"]), *headers]]
        if headers:
            raise ConfigError("the kubeconfig's user has as-groups, as-uid or as-user-extra without `as`")
        return []

    async def load_from_exec_plugin(self) -> bool:
        """Raises CheckError. The library's own version hides a failure, and goes on without a login."""
        if self._expires and system_clock() < self._expires:
            return True
        plugin = self._user.value["exec"]
        # Its output holds a secret, so no message quotes it.
        try:
            answer = json_object(await self._run_plugin(plugin))
            status = answer["status"] if answer["apiVersion"] == plugin["apiVersion"] else {}
            self._expires = instant(status.get("expirationTimestamp"))
            if token := status.get("token"):
                self.token = f"Bearer {token}"
            if not token or status.get("clientCertificateData"):
                self.cert_file, self.key_file = (
                    FileOrData(
                        {"data": status[each]}, None, data_key_name="data", base64_file_content=False
                    ).as_file()
                    for each in ("clientCertificateData", "clientKeyData")
                )
        except (ValueError, LookupError, TypeError, AttributeError):
            name = excerpt(str(plugin.get("command")))
            raise CheckError(
                f"the kubeconfig's exec plugin {name} gave no ExecCredential of its apiVersion"
            ) from None
        return True

    def forget_credential(self) -> None:
        self._expires = None

    async def _run_plugin(self, plugin: dict[str, Any]) -> bytes:
        command = plugin["command"]
        # A bare name is looked for on the PATH.
        program = Path(self._get_base_path(self._user.path), command) if os.sep in command else command
        name = f"the kubeconfig's exec plugin {excerpt(command)}"
        mode = plugin.get("interactiveMode", "IfAvailable")
        is_interactive = mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
        if mode == "Always" and not is_interactive:
            raise CheckError(f"{name} needs a terminal")
        spec: dict[str, Any] = {"interactive": is_interactive}
        if plugin.get("provideClusterInfo"):
            spec["cluster"] = self._cluster_info()
        variables = {each["name"]: str(each["value"]) for each in plugin.get("env") or ()}
        request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
        variables["KUBERNETES_EXEC_INFO"] = json.dumps(request)
        try:
            process = await asyncio.create_subprocess_exec(
                program,
                *map(str, plugin.get("args") or ()),
                env=os.environ | variables,
                stdin=None if is_interactive else asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=None if is_interactive else asyncio.subprocess.PIPE,
            )
        except OSError as error:
            hint = f"; {excerpt(plugin['installHint'], 400)}" if plugin.get("installHint") else ""
            raise CheckError(f"can't run {name}: {(error.strerror or '').lower()}{hint}") from None
        try:
            async with asyncio.timeout(_PLUGIN_SECONDS):
                output, errors = await process.communicate()
        except TimeoutError:
            raise CheckError(f"{name} gave no answer in {_PLUGIN_SECONDS}s") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
        if process.returncode:
            said = f": {excerpt(errors.decode(errors='replace')[-400:], 400)}" if errors else ""
            raise CheckError(f"{name} failed with status {process.returncode}{said}")
        return output

    def _cluster_info(self) -> dict[str, Any]:
        cluster = self._cluster.value
        info = {name: cluster[name] for name in _CLUSTER_FIELDS if cluster.get(name)}
        if data := cluster.get("certificate-authority-data"):
            info["certificate-authority-data"] = data
        elif file := cluster.get("certificate-authority"):
            pem = Path(self._get_base_path(self._cluster.path), file).read_bytes()
            info["certificate-authority-data"] = base64.b64encode(pem).decode()
        extensions = (each for each in cluster.get("extensions") or () if each.get("name") == _EXEC_EXTENSION)
        return info | {"config": next((each.get("extension") for each in extensions), None)}
