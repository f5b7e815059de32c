"""The sandbox's Gitea, with what only tests ask of it: checks, pull requests, SSH keys and images."""

import json
from typing import Any

from updater.sandbox.gitea import PERSON, LocalGitea
from updater.sandbox.processes import environment, run
from updater.sandbox.programs import program


class Gitea(LocalGitea):
    def set_status(self, name: str, commit: str, check: str, state: str) -> None:
        """Reports a check as CI would: `pending`, `success` or `failure`."""
        self.api("POST", f"repos/{PERSON}/{name}/statuses/{commit}", {"context": check, "state": state})

    def pull_requests(self, name: str) -> list[dict[str, Any]]:
        """Gitea's own objects, in every state, oldest first."""
        found: list[dict[str, Any]] = []
        page = 1
        while more := self.api("GET", f"repos/{PERSON}/{name}/pulls?state=all&limit=50&page={page}"):
            found += more
            page += 1
        return sorted(found, key=lambda each: each["number"])

    def ssh_url(self, name: str) -> str:
        return f"ssh://git@127.0.0.1:{self.ssh_port}/{PERSON}/{name}.git"

    def add_ssh_key(self, public_key: str) -> None:
        """Lets the updater log in with this key."""
        body = {"title": public_key.split()[1][-20:], "key": public_key}
        self._request("POST", "user/keys", body, self.token_file.read_text())

    def push_image(self, source: object, name: str, tag: str) -> None:
        """Copies an image into Gitea's own registry, as the person."""
        host, config = f"127.0.0.1:{self.port}", self.directory / "docker" / "config.json"
        config.parent.mkdir(exist_ok=True)
        config.write_text(json.dumps({"auths": {host: {"username": PERSON, "password": self._token}}}))
        env = environment(self.directory, DOCKER_CONFIG=str(config.parent))
        run([program("crane"), "copy", "--insecure", str(source), f"{host}/{PERSON}/{name}:{tag}"], env)
