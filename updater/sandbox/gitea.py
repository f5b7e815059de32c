"""A real Gitea on loopback, with two users: the updater, and a person who administers its repositories."""

import contextlib
import http.client
import json
import os
import pwd
import shutil
import stat
import tempfile
import time
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self

from updater.model.errors import CheckError
from updater.sandbox.processes import Child, connect, environment, free_port, run
from updater.sandbox.programs import program

PERSON, UPDATER = "person", "updater"

_PUSH_SECONDS, _POLL_SECONDS = 60, 0.05
_CONFIG = """\
RUN_USER = {user}
WORK_PATH = {home}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
START_SSH_SERVER = true
BUILTIN_SSH_SERVER_USER = git
SSH_DOMAIN = 127.0.0.1
SSH_LISTEN_HOST = 127.0.0.1
SSH_PORT = {ssh_port}
SSH_SERVER_HOST_KEYS = {home}/host-key
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
[webhook]
ALLOWED_HOST_LIST = loopback
[service]
DISABLE_REGISTRATION = true
[repository.pull-request]
DELAY_CHECK_FOR_INACTIVE_DAYS = -1
[queue]
TYPE = channel
; In memory, this queue can keep a task that it has handed out, and that pull request never becomes mergeable.
[queue.pr_patch_checker]
TYPE = level
[actions]
ENABLED = false
[oauth2]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
logger.router.MODE =
"""


class LocalGitea:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.port, self.ssh_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.token_file = directory / "gitea-token"
        self.known_hosts_file = directory / "gitea-known-hosts"

    def __enter__(self) -> Self:
        self.directory.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gitea-", dir=self._parent())))
            gitea, env = self._install(home), environment(home)
            run([*gitea, "migrate"], env)
            self._token = _create_user(gitea, env, PERSON)
            self.token_file.touch(0o600)
            self.token_file.write_text(_create_user(gitea, env, UPDATER))
            child = Child([*gitea, "web"], self.directory / "gitea.log", env)
            stack.callback(child.kill)
            child.wait_until_ready(self._probe)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        # A hook that outlives the server may still be writing to the folder.
        with contextlib.suppress(OSError):
            self._stack.close()

    def create_repository(self, name: str, files: Mapping[str, str]) -> str:
        """Creates a private repository with `files` on `main`, and returns its URL. The updater may push to it."""
        self.api("POST", "user/repos", {"name": name, "private": True, "default_branch": "main"})
        self.api("PUT", f"repos/{PERSON}/{name}/collaborators/{UPDATER}", {"permission": "write"})
        url = f"{self.url}/{PERSON}/{name}.git"
        with tempfile.TemporaryDirectory(dir=self.directory) as folder:
            for path, text in files.items():
                Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, path).write_bytes(text.encode())
            self.git(folder, "init", "--initial-branch=main")
            self.git(folder, "add", "--all")
            self.git(folder, "commit", "--allow-empty", "--message=Add the first files")
            self.git(folder, "push", url, "main")
        # Gitea handles a push in the background. Until then, its pull request API answers 404.
        deadline = time.monotonic() + _PUSH_SECONDS
        while self.api("GET", f"repos/{PERSON}/{name}")["empty"]:
            if time.monotonic() > deadline:
                raise CheckError(f"the sandbox's Gitea didn't notice the first push to {name}")
            time.sleep(_POLL_SECONDS)
        return url

    def head(self, url: str) -> str:
        """The commit that `main` is at."""
        return self.git(self.directory, "ls-remote", url, "refs/heads/main").split()[0]

    def protect(self, name: str, branch: str = "main", required_checks: Sequence[str] = ()) -> None:
        """From now on the updater needs a pull request. The person may still push."""
        rule = {
            "rule_name": branch,
            "enable_push": True,
            "enable_push_whitelist": True,
            "push_whitelist_usernames": [PERSON],
            "enable_status_check": bool(required_checks),
            "status_check_contexts": list(required_checks),
        }
        self.api("POST", f"repos/{PERSON}/{name}/branch_protections", rule)

    def api(self, method: str, path: str, body: object = None) -> Any:
        """Calls the API as the person. `path` is below `/api/v1`, such as `repos/person/deploy/pulls`."""
        return self._request(method, path, body, self._token)

    def git(self, directory: Path | str, *arguments: str | Path) -> str:
        """Runs `git` in `directory` as the person, and returns what it printed."""
        env = environment(
            self.directory,
            GIT_CONFIG_NOSYSTEM="1",
            GIT_TERMINAL_PROMPT="0",
            GIT_CONFIG_COUNT="1",
            GIT_CONFIG_KEY_0=f"http.{self.url}.extraHeader",
            GIT_CONFIG_VALUE_0=f"Authorization: token {self._token}",
        )
        person = ["-c", "user.name=A Person", "-c", f"user.email={PERSON}@example.com"]
        return run(["git", "-C", directory, *person, *arguments], env)

    def _request(self, method: str, path: str, body: object, token: str) -> Any:
        headers = {"Authorization": f"token {token}", "Content-Type": "application/json"}
        content = None if body is None else json.dumps(body)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, f"/api/v1/{path.lstrip('/')}", content, headers)
            response = connection.getresponse()
            answer = response.read().decode()
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise CheckError(f"the sandbox's Gitea answered {method} {path} with {response.status}: {answer}")
        return json.loads(answer) if answer else None

    def _probe(self) -> None:
        for port in (self.port, self.ssh_port):
            connect(port)

    def _parent(self) -> Path:
        """Where Gitea's data goes. Under root, that must be a folder which `nobody` can enter."""
        if os.geteuid() != 0:
            return self.directory
        for folder in (self.directory.resolve(), Path(tempfile.gettempdir()).resolve()):
            if all(each.stat().st_mode & stat.S_IXOTH for each in (folder, *folder.parents)):
                return folder
        return Path("/tmp")  # noqa: S108 - only the parent of a private folder

    def _install(self, home: Path) -> list[str | Path]:
        """Fills Gitea's folder, and returns the command that runs it."""
        is_root = os.geteuid() == 0
        user = pwd.getpwnam("nobody") if is_root else pwd.getpwuid(os.geteuid())
        config = home / "app.ini"
        settings = _CONFIG.format(user=user.pw_name, home=home, port=self.port, ssh_port=self.ssh_port)
        config.write_text(settings)
        key = home / "host-key"
        run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", key], environment(home))
        self.known_hosts_file.write_text(f"[127.0.0.1]:{self.ssh_port} {(home / 'host-key.pub').read_text()}")
        if not is_root:
            return [program("gitea"), "--config", config]
        # Gitea refuses to run as root, and `nobody` can't read root's cache.
        for each in (home, *home.iterdir()):
            os.chown(each, user.pw_uid, user.pw_gid)
        try:
            (home / "gitea").hardlink_to(program("gitea"))
        except OSError:
            shutil.copy(program("gitea"), home / "gitea")
        # Changing the user clears the parent-death signal, so setpriv sets it again.
        as_nobody = [f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups", "--pdeathsig=KILL"]
        return ["env", f"--chdir={home}", "setpriv", *as_nobody, home / "gitea", "--config", config]


def _create_user(gitea: list[str | Path], env: Mapping[str, str], name: str) -> str:
    """Returns the user's token."""
    account = [f"--username={name}", f"--email={name}@example.com", "--random-password"]
    flags = ["--must-change-password=false", "--access-token", "--access-token-scopes=all"]
    printed = run([*gitea, "admin", "user", "create", *account, *flags], env)
    return next(line for line in printed.splitlines() if line.startswith("Access token")).split()[-1]
