import copy
import itertools
import json
import re
from dataclasses import replace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.manifests.repository import DIGEST, NEW, OLD, WEB, MemoryTree, deployment, edited, find, workload
from updater.git.tree import EditedTree
from updater.manifests.editing import Draft, plan_edit
from updater.manifests.edits import Edit, ValueEdit
from updater.manifests.files import Files
from updater.manifests.paths import SearchPath, search_paths
from updater.manifests.place import Checkout, NoPlaceError, OutOfSyncError
from updater.manifests.query import Query
from updater.model.image import ImageRef

IMAGE = ImageRef.parse(NEW)


def edit_state(tree, edit):
    return Draft(tree).state(edit)


def apply_edit(tree, edit):
    (draft := Draft(tree)).apply(edit)
    draft.write_to(tree)


def undo_edit(tree, edit):
    (draft := Draft(tree)).undo(edit)
    draft.write_to(tree)


@pytest.mark.parametrize(
    "text",
    [
        deployment(),
        deployment(f'"{OLD}"   # pinned'),
        deployment(f"'{OLD}'\t# after a tab"),
        deployment(f"&image {OLD}", more="        - {name: second, image: *image}\n"),
        deployment(f"!!str {OLD}"),
        deployment(f">-\n            {OLD}"),
        deployment(f"\n            {OLD}"),
        deployment().rstrip(),
        deployment().replace("\n", "\r\n"),
        "\ufeff# é 🚀\r\n" + deployment().replace("\n", "\r\n"),
        "---\n# nothing\n---\n" + deployment("redis:7", "cache") + "...\n---\n" + deployment(),
        json.dumps(yaml.safe_load(deployment())),
        yaml.dump({"apiVersion": "v1", "kind": "List", "items": [yaml.safe_load(deployment())]}),
    ],
)
async def test_only_the_value_changes(text):
    files = {"web.yaml": text}
    assert edited(files, await find(files)) == {"web.yaml": text.replace(OLD, NEW)}


@pytest.mark.parametrize(
    "tag", ["1.10", "2", "553640e6", "1e3", "0x1F", "0o7", "1_000", "2026-01-02", "y", "No", "null"]
)
async def test_a_tag_that_looks_like_another_type_is_quoted(tag):
    files = {"values.yaml": f"image:\n  repository: {WEB}\n  tag: 1.0.0\n"}
    assert edited(files, await find(files), f"{WEB}:{tag}@{DIGEST}")["values.yaml"].endswith(
        f'tag: "{tag}"\n'
    )


async def _planned(files, of=None):
    return plan_edit(await find(files, of=of), IMAGE)


async def test_an_edit_survives_moved_lines_and_reformatting():
    edit = await _planned({"web.yaml": deployment()})
    document = yaml.safe_load(deployment(NEW))
    document["spec"]["template"]["spec"]["containers"].insert(0, {"name": "proxy", "image": "envoy:1"})
    text = deployment("redis:7", "cache") + "---\n" + yaml.dump(document, default_flow_style=True)
    tree = EditedTree(MemoryTree({"web.yaml": text}))
    assert edit_state(tree, edit) == "applied"
    undo_edit(tree, edit)
    assert tree.read("web.yaml").decode() == text.replace(f"'{NEW}'", OLD)


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"web.yaml": deployment(f"{WEB}:2.0.0")},
        {"web.yaml": "a: [b"},
        {"web.yaml": deployment(name="api")},
    ],
)
async def test_somebody_elses_change_is_left_alone(files):
    edit, tree = await _planned({"web.yaml": deployment()}), EditedTree(MemoryTree(files))
    assert edit_state(tree, edit) == "other"
    for change in (apply_edit, undo_edit):
        with pytest.raises(NoPlaceError, match=r"web\.yaml"):
            change(tree, edit)
    assert not tree.edited


async def test_a_tag_is_not_written_beside_another_repository():
    edit = await _planned({"values.yaml": f"image: {{repository: {WEB}, tag: 1.0.0}}"})
    assert edit_state(MemoryTree({"values.yaml": "image: {repository: nginx, tag: 1.0.0}"}), edit) == "other"


async def test_a_place_from_an_older_commit_is_refused():
    place = await find({"web.yaml": deployment()})
    newer = Checkout("deploy", "main", MemoryTree({"web.yaml": deployment(f"{WEB}:2.0.0")}))
    with pytest.raises(NoPlaceError, match="has changed"):
        plan_edit(replace(place, checkout=newer), IMAGE)


@pytest.mark.parametrize(
    "images", ["", "images:\n", "images: []\n", "images: ~ # none\n", "images:\n- name: x\n  newTag: a\n"]
)
async def test_edits_to_one_file_are_undone_in_any_order(images):
    names, original = ["a", "b", "c"], f"{images}resources: [../base]\n"
    files = {
        "base/all.yaml": "---\n".join(deployment(f"{each}:1", each) for each in names),
        "base/kustomization.yaml": "resources: [all.yaml]",
        "prod/kustomization.yaml": original,
    }
    places = [await find(files, ["prod"], workload(f"{each}:1", each)) for each in names]
    edits = [plan_edit(p, ImageRef(n, "2", DIGEST)) for p, n in zip(places, names, strict=True)]
    for order in itertools.permutations(edits):
        tree = EditedTree(MemoryTree(files))
        for each in edits:
            apply_edit(tree, each)
        for each in order:
            assert edit_state(tree, each) == "applied"
            undo_edit(tree, each)
            assert edit_state(tree, each) == "absent"
        assert tree.read("prod/kustomization.yaml").decode() == original


def test_the_error_keeps_its_image_when_copied():
    copied = copy.copy(OutOfSyncError("it differs", OLD))
    assert (str(copied), copied.image) == ("it differs", OLD)


_words = st.text("abé🚀 #:'\"-{\n", max_size=8)
_noise = st.dictionaries(
    st.text("abcxyz", min_size=1, max_size=3),
    st.recursive(_words | st.none() | st.integers(), lambda each: st.lists(each, max_size=2), max_leaves=4),
    max_size=3,
)


@given(
    noise=_noise,
    inner=_noise,
    parts=st.sampled_from([{}, {"tag": None}, {"tag": ""}, {"tag": "old"}, {"tag": "old", "digest": None}]),
    tag=st.from_regex(r"[0-9][0-9a-fx._-]{0,6}", fullmatch=True),
    layout=st.fixed_dictionaries(
        {
            "default_flow_style": st.sampled_from([True, False, None]),
            "default_style": st.sampled_from([None, '"', "'"]),
            "indent": st.sampled_from([2, 4]),
            "line_break": st.sampled_from(["\n", "\r\n"]),
            "width": st.sampled_from([20, 200]),
            "sort_keys": st.booleans(),
            "explicit_start": st.booleans(),
        }
    ),
    prefix=st.sampled_from(["", "\ufeff", "# 🚀\n"]),
    is_stripped=st.booleans(),
)
def test_an_edit_sets_only_the_image_and_its_undo_restores_every_byte(
    noise, inner, parts, tag, layout, prefix, is_stripped
):
    values = noise | {"image": {"repository": WEB} | parts | inner}
    text = prefix + re.sub(r"!!null\s+.null.", "null", yaml.dump(values, allow_unicode=True, **layout))
    files = {"values.yaml": text.rstrip() if is_stripped else text}
    query = Query.of(workload(f"{WEB}:old"), "app")
    paths = [SearchPath("values.yaml", "", is_specific=False)]
    place = search_paths(Files(Checkout("deploy", "main", MemoryTree(files))), paths, query)[0]
    values["image"] |= {"tag": tag} | ({"digest": DIGEST} if "digest" in parts else {})
    assert yaml.safe_load(edited(files, place, f"{WEB}:{tag}@{DIGEST}")["values.yaml"]) == values


@pytest.mark.parametrize(
    ("old", "new", "pinned"),
    [
        ("web", "web:1.1@sha256:NEW", "web@sha256:OLD"),
        ("web:latest", "web:1.1@sha256:NEW", "web:latest@sha256:OLD"),
        ("", "r.test/web:1.1@sha256:NEW", "r.test/web:latest@sha256:OLD"),
        ("latest", "1.1@sha256:NEW", "latest@sha256:OLD"),
        ("", "1.1@sha256:NEW", "latest@sha256:OLD"),
        ("", "1.1", "latest"),
        ("", "sha256:NEW", "sha256:OLD"),
        ("", "NEW", "OLD"),
        ("web", "web", "web"),
    ],
)
def test_a_revert_can_pin_the_earlier_build_in_each_kind_of_value(old, new, pinned):
    def spelled(text):
        return text.replace("NEW", "a" * 64).replace("OLD", "b" * 64)

    earlier, image = (
        ImageRef.parse(spelled(f"r.test/web:{each}")) for each in ("latest@sha256:OLD", "1.1@sha256:NEW")
    )
    edit = Edit(file="v.yaml", values=(ValueEdit(at=(0, "key"), old=old, new=spelled(new)),))

    assert edit.back_to(earlier, image).values[0].old == spelled(pinned)
