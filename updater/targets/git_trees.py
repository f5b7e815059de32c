"""Makes and recognises a change's edits in a tree."""

import asyncio

from updater.git.branches import Branches
from updater.git.tree import EditedTree, Tree
from updater.ledger.git_changes import GitChange
from updater.manifests.editing import apply_edit, edit_state, undo_edit

# A forge's API may report a merge a moment before its Git servers have it.
_MERGE_LAG_SECONDS = (0.5, 1, 2, 0)


async def states_of(tree: Tree, change: GitChange) -> set[str]:
    return await asyncio.to_thread(lambda: {edit_state(tree, each) for each in change.edits.values()})


async def is_written(tree: Tree, change: GitChange, *, is_revert: bool) -> bool:
    """Judges by the files, since a squash or a rebase changes the commit."""
    states = await states_of(tree, change)
    return "applied" not in states if is_revert else states == {"applied"}


async def wait_for_merge(branches: Branches, change: GitChange, *, is_revert: bool) -> bool:
    """Whether the branch holds what a pull request that was just merged should have brought."""
    for seconds in _MERGE_LAG_SECONDS:
        branches.invalidate(change.repository)
        if await is_written(
            (await branches.head(change.repository, change.branch)).tree, change, is_revert=is_revert
        ):
            return True
        await asyncio.sleep(seconds)
    return False


def write_edits(tree: EditedTree, change: GitChange, *, is_revert: bool) -> bool:
    """Makes all of the edits or none, and returns whether a file changed. It blocks, so call it in a thread.

    A revert skips a value that someone has changed since.
    """
    draft = EditedTree(tree)
    for edit in change.edits.values():
        if not is_revert:
            apply_edit(draft, edit)
        elif edit_state(draft, edit) == "applied":
            undo_edit(draft, edit)
    changed = {path: content for path, content in draft.edited.items() if content != tree.read(path)}
    for path, content in changed.items():
        tree.write(path, content)
    return bool(changed)
