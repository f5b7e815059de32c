"""Shows the edits that a plan would commit, as a unified diff that `git apply` reads."""

import asyncio
import difflib
import io
from collections.abc import Iterable, Iterator

from updater.git.branches import Branches
from updater.git.tree import EditedTree
from updater.model.text import printable
from updater.targets.git.base import GitPlan, write_edits
from updater.targets.target import Plan


async def diff_of(branches: Branches, plans: Iterable[Plan]) -> bytes:
    trees: dict[tuple[str, str], EditedTree] = {}
    for change in (GitPlan.model_validate(each.data) for each in plans):
        branch = (change.repository, change.branch)
        if branch not in trees:
            trees[branch] = EditedTree((await branches.head(*branch)).tree)
        await asyncio.to_thread(write_edits, trees[branch], change.edits.values(), is_revert=False)
    lines: list[bytes] = []
    for (repository, name), tree in sorted(trees.items()):
        lines.append(f"# repository {repository}, branch {printable(name)}\n".encode())
        lines += (line for path in sorted(tree.edited) for line in _file_diff(tree, path))
    return b"".join(lines)


def _file_diff(tree: EditedTree, path: str) -> Iterator[bytes]:
    before, after = (io.BytesIO(each).readlines() for each in (tree.base.read(path), tree.read(path)))
    names = (f"{side}/{printable(path)}".encode() for side in "ab")
    for line in difflib.diff_bytes(difflib.unified_diff, before, after, *names):  # type: ignore[arg-type]
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
