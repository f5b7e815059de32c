"""The config schema of `git`, and of a policy's `writeTo`."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import model_validator

from updater.config.values import (
    Block,
    EntryName,
    ExtraCaFile,
    File,
    OneOrMore,
    Period,
    Text,
    TokenFile,
    Url,
    ZeroOrMore,
    checked_by,
)
from updater.git.settings import GitHubApp, RemoteSettings, check_author, check_branch, check_url
from updater.manifests.finder import check_path
from updater.policy.policy import SYNC_TIMEOUT, GitSettings


class GitHubAppBlock(Block):
    """A GitHub App, in place of a token."""

    id: Annotated[str, checked_by(str, type=["string", "integer"])]
    """The App's ID."""
    key_file: TokenFile
    """Its private key."""


class GitRepositoryBlock(Block):
    """A repository that the updater may write to."""

    name: EntryName
    """What policies call it."""
    url: Annotated[str, checked_by(check_url)]
    """An HTTP, SSH or file URL, without a password."""
    branch: Annotated[str, checked_by(check_branch)] | None = None
    """The only branch to write to. The default is the deployed one, or else HEAD."""
    token_file: TokenFile | None = None
    """A token for HTTPS and for the forge's API."""
    ssh_key_file: TokenFile | None = None
    """For SSH: a private key without a passphrase."""
    known_hosts_file: File | None = None
    """For SSH: the server's host keys."""
    github_app: GitHubAppBlock | None = None
    ca_file: ExtraCaFile = None
    forge: Literal["github", "gitlab", "gitea"] | None = None
    """Needed for pull requests."""
    api_url: Url | None = None
    """The root of the forge's API, if it doesn't follow from `url`."""
    author: Annotated[str, checked_by(check_author)] = "kube-image-updater <kube-image-updater@localhost>"
    """The author of the commits."""
    signing_key_file: TokenFile | None = None
    """An SSH private key, without a passphrase, that signs each commit."""

    @model_validator(mode="after")
    def _login_fits(self) -> Self:
        is_ssh = not self.url.lower().startswith(("https://", "http://", "file://"))
        if is_ssh and not (self.ssh_key_file and self.known_hosts_file):
            raise ValueError("an SSH url needs sshKeyFile and knownHostsFile")
        if not is_ssh and (self.ssh_key_file or self.known_hosts_file):
            raise ValueError("sshKeyFile and knownHostsFile need an SSH url, such as git@host:path")
        if self.token_file and self.github_app:
            raise ValueError("give tokenFile or githubApp, not both")
        if self.github_app and self.forge not in {None, "github"}:
            raise ValueError("githubApp works only with forge: github")
        return self

    @property
    def why_no_pull_requests(self) -> str:
        if not self.forge and not self.github_app:
            return f"repository {self.name} needs `forge` for pull requests"
        if not self.token_file and not self.github_app:
            return f"repository {self.name} needs tokenFile or githubApp for the forge's API"
        return ""

    def build(self) -> RemoteSettings:
        app = self.github_app
        return RemoteSettings(
            name=self.name,
            url=self.url,
            branch=self.branch,
            token_file=self.token_file,
            ssh_key_file=self.ssh_key_file,
            known_hosts_file=self.known_hosts_file,
            github_app=GitHubApp(id=app.id, key_file=app.key_file) if app else None,
            ca=self.ca_file,
            forge="github" if app else self.forge,
            api_url=self.api_url,
            author=self.author,
            signing_key_file=self.signing_key_file,
        )


class ArgoCdBlock(Block):
    """For an Argo CD that runs in another cluster."""

    kubeconfig_file: TokenFile
    """A kubeconfig for that cluster."""
    destination: OneOrMore[Text]
    """This cluster's name or server in Argo CD."""


class PullRequestBlock(Block):
    """Proposes each change, and doesn't commit to the branch."""

    merge: Literal["auto", "manual"] = "manual"
    """With auto, the updater merges it."""
    revert: Literal["auto", "manual"] | None = None
    """The same for a revert. The default is that of `merge`."""
    labels: ZeroOrMore[Text] = []
    """Added to each pull request."""


class WriteToGit(Block):
    """Commits each update."""

    repository: Text | None = None
    """A name under `git`. The default is the one that deploys the workload."""
    paths: OneOrMore[Annotated[str, checked_by(check_path)]] = []
    """Where to look, such as apps/{namespace}/{name}. Without it, Argo CD or Flux is asked."""
    pull_request: PullRequestBlock | None = None
    sync_timeout: Period = SYNC_TIMEOUT
    """How long a commit may take to be deployed."""

    def build(self) -> GitSettings:
        return GitSettings(
            repository=self.repository,
            paths=tuple(self.paths),
            merge=self.pull_request.merge if self.pull_request else "",
            revert=self.pull_request.revert or self.pull_request.merge if self.pull_request else "",
            labels=tuple(self.pull_request.labels if self.pull_request else ()),
            sync_timeout=self.sync_timeout,
        )


class WriteTo(Block):
    """Where updates are written, if not to the cluster."""

    one_of: ClassVar = ("git",)

    git: WriteToGit | None = None
