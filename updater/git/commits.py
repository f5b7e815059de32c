"""Makes a commit in a bare store. No work tree is involved, so no hook, filter or symbolic link is either."""

from collections.abc import Mapping

from updater.git.blobs import REGULAR_MODES
from updater.git.program import Git
from updater.model.text import excerpt

_FOLDER_MODE = "040000"
_DRAFT = "refs/draft"
_DRAFT_TREE = f"{_DRAFT}^{{tree}}"


async def write_commit(
    git: Git, parent: str, modes: Mapping[str, str], files: Mapping[str, bytes], message: str
) -> str:
    """`modes` are those of the parent's entries, by path."""
    # fast-import writes any number of files in one process, but can't sign. So only its tree is used.
    script = [f"commit {_DRAFT}\ncommitter draft <> 0 +0000\ndata 0\nfrom {parent}\n".encode()]
    for path, content in files.items():
        if not _is_writable(path, modes):
            raise git.error(f"can't write {excerpt(path)}: it is not the path of a regular file")
        mode = modes.get(path, REGULAR_MODES[0])
        script += [f"M {mode} inline {_quoted(path)}\ndata {len(content)}\n".encode(), content, b"\n"]
    await git.local("fast-import", "--quiet", "--force", "--done", stdin=b"".join([*script, b"done\n"]))
    signing = "--gpg-sign" if git.settings.signing_key_file else "--no-gpg-sign"
    text = f"{message.rstrip()}\n".encode(errors="replace")
    with git.offline() as environment:
        environment.add_author()
        commit = await git.run(environment, "commit-tree", signing, "-p", parent, _DRAFT_TREE, stdin=text)
    return commit.decode().strip()


def _is_writable(path: str, modes: Mapping[str, str]) -> bool:
    parts = path.split("/")
    folders = ("/".join(parts[:end]) for end in range(1, len(parts)))
    return (
        "\0" not in path
        and not any(part.lower() in {"", ".", "..", ".git"} for part in parts)
        and modes.get(path, REGULAR_MODES[0]) in REGULAR_MODES
        and all(modes.get(folder, _FOLDER_MODE) == _FOLDER_MODE for folder in folders)
    )


def _quoted(path: str) -> str:
    """Escapes every byte, so that no file name can be read as a command."""
    return '"' + "".join(f"\\{byte:03o}" for byte in path.encode(errors="surrogateescape")) + '"'
