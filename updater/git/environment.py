"""Builds the environment that `git` runs in. Secrets travel here, since anyone can read an argument list."""

import base64
import os
import pwd
import shlex
import ssl
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from yarl import URL

from updater.git.errors import GitError
from updater.git.login import private_key, public_file, read_normalized
from updater.git.settings import RemoteSettings, parse_address, split_author
from updater.net.http import proxy_for

_ALWAYS = {
    "core.hooksPath": os.devnull,
    "gc.auto": "0",
    "maintenance.auto": "false",
    # Keep what arrives as one pack, not as thousands of small files.
    "transfer.unpackLimit": "1",
    # Bound the memory that git takes from the pod's limit.
    "core.bigFileThreshold": "8m",
    "core.deltaBaseCacheLimit": "16m",
    "pack.windowMemory": "16m",
    "pack.threads": "1",
}
_SSH_OPTIONS = (
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "UpdateHostKeys=no",
    "CheckHostIP=no",
    f"GlobalKnownHostsFile={os.devnull}",
    "IdentitiesOnly=yes",
    "IdentityAgent=none",
    "PreferredAuthentications=publickey",
    "ConnectTimeout=15",
    "ServerAliveInterval=15",
)


class Environment(ExitStack):
    """The variables and config of one command. The files that they name exist until the `with` block ends."""

    def __init__(self, settings: RemoteSettings, store: Path) -> None:
        super().__init__()
        self._settings = settings
        self.config = dict(_ALWAYS)
        self.secrets: list[str] = []
        self._variables = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(store),
            "TMPDIR": str(store),
            "LC_ALL": "C",
            "GIT_DIR": str(store),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_ALLOW_PROTOCOL": parse_address(settings.url).scheme,
            # A key with a passphrase must fail, not wait for a terminal.
            "SSH_ASKPASS": "false",
            "SSH_ASKPASS_REQUIRE": "force",
        }

    @property
    def variables(self) -> Mapping[str, str]:
        variables = self._variables | {"GIT_CONFIG_COUNT": str(len(self.config))}
        for index, (key, value) in enumerate(self.config.items()):
            variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return variables

    def add_http(self, token: str | None) -> None:
        # After a redirect, git would send our header to the new host.
        self.config["http.followRedirects"] = "false"
        self.config |= {"http.lowSpeedLimit": "1", "http.lowSpeedTime": "60"}
        if token:
            user = "oauth2" if self._settings.forge == "gitlab" else "x-access-token"
            login = base64.b64encode(f"{user}:{token}".encode()).decode()
            self.config["http.extraHeader"] = f"Authorization: Basic {login}"
            self.secrets += [login, token]
        if proxy := proxy_for(URL(self._settings.url)):
            self.config["http.proxy"] = proxy
        # The roots that Python uses, so that git and the forge's API trust the same servers.
        roots = ssl.get_default_verify_paths()
        if roots.capath:
            self.config["http.sslCAPath"] = roots.capath
        if self._settings.ca:
            system = Path(roots.cafile).read_bytes() if roots.cafile else b""
            bundle = b"\n".join([system, self._settings.ca.encode("ascii", "ignore"), b""])
            self.config["http.sslCAInfo"] = self.enter_context(public_file(bundle))
        elif roots.cafile:
            self.config["http.sslCAInfo"] = roots.cafile

    def add_ssh(self) -> None:
        settings = self._settings
        if not (settings.ssh_key_file and settings.known_hosts_file):
            raise GitError.about(settings.name, "an SSH url needs sshKeyFile and knownHostsFile")
        key = self.enter_context(private_key(settings.name, "sshKeyFile", settings.ssh_key_file))
        known_hosts = read_normalized(settings.name, "knownHostsFile", settings.known_hosts_file)
        options = [*_SSH_OPTIONS, f"UserKnownHostsFile={self.enter_context(public_file(known_hosts))}"]
        command = ["ssh", "-F", os.devnull, "-i", key, *(f"-o{each}" for each in options)]
        self._variables |= {"GIT_SSH_COMMAND": shlex.join(command), "GIT_SSH_VARIANT": "ssh"}
        self._add_passwd_entry()

    def add_author(self) -> None:
        settings = self._settings
        self.config["user.name"], self.config["user.email"] = split_author(settings.author)
        if settings.signing_key_file:
            key = self.enter_context(private_key(settings.name, "signingKeyFile", settings.signing_key_file))
            self.config |= {"gpg.format": "ssh", "user.signingKey": key}
            self._add_passwd_entry()

    def _add_passwd_entry(self) -> None:
        """OpenSSH won't run under a uid that has no name, as in most pods. nss_wrapper gives it one."""
        uid, gid = os.getuid(), os.getgid()
        try:
            pwd.getpwuid(uid)
        except KeyError:
            passwd, group = f"updater:x:{uid}:{gid}::/nonexistent:/bin/sh\n", f"updater:x:{gid}:\n"
            self._variables |= {
                "LD_PRELOAD": "libnss_wrapper.so",
                "NSS_WRAPPER_PASSWD": self.enter_context(public_file(passwd.encode())),
                "NSS_WRAPPER_GROUP": self.enter_context(public_file(group.encode())),
            }
