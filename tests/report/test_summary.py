import pytest

from updater.config.notifications import NotificationBlock
from updater.model.record import NOT_ROLLED_BACK, Record
from updater.model.workload import Key
from updater.report.summary import Summary


def record(name="web", outcome="Updated", repository="acme/web", old="1.0.0", new="1.1.0", **fields):
    versions = {
        "current_version": old,
        "next_version": new,
        "previous_image": f"{repository}:{old}",
        "image": f"{repository}:{new}",
    }
    reason = fields.pop("reason", "r")
    return Record.about(Key("Deployment", "shop", name), outcome, "p", reason, **versions | fields)


def message(*records):
    summary = Summary("prod")
    for each in records:
        summary.add(each)
    first, _ = summary.split()
    return first.title(), first.body().split("\n\n")


def test_what_was_not_rolled_back_comes_first_and_alone():
    title, paragraphs = message(
        record("web", "RolloutFailed"),
        record("web", "RolledBack", old="1.1.0", new="1.0.0"),
        record("api", "Held", hold="approval"),
        record("db", "RolloutFailed", unresolved=NOT_ROLLED_BACK),
    )

    assert title == "prod: RolloutFailed (not rolled back), Held (approval), RolloutFailed, RolledBack"
    assert "shop/web" not in paragraphs[0]
    assert "`updater rollback deployment/db -n shop --image acme/web:1.1.0 --instance prod`" in paragraphs[0]
    assert "`updater approve deployment/api -n shop --image acme/web:1.1.0 --instance prod`" in paragraphs[1]


def test_a_rollback_is_never_offered_for_every_workload_that_runs_the_image():
    _, [paragraph] = message(*(record(each, "RolloutFailed", unresolved=NOT_ROLLED_BACK) for each in "ab"))

    assert paragraph.endswith(
        "`updater rollback deployment/a -n shop --image acme/web:1.1.0 --instance prod`, and the same for the others"
    )


@pytest.mark.parametrize("repository", ["acme/web", "acme/" + "w" * 200])
def test_an_approval_is_offered_whole_and_for_the_namespace_that_waits(repository):
    _, [paragraph] = message(*(record(each, "Held", repository, hold="approval") for each in "ab"))

    assert paragraph.endswith(
        f"`updater approve --image {repository}:1.1.0 --policy p -n shop --instance prod`"
    )


def test_it_groups_by_image_and_names_both_versions():
    _, paragraphs = message(record("a"), record("b", old="0.9.0"), record("c", repository="acme/db"))

    assert [each.splitlines()[1] for each in paragraphs] == [
        "`acme/web` 1.0.0 → 1.1.0, 0.9.0 → 1.1.0",
        "`acme/db` 1.0.0 → 1.1.0",
    ]


def test_a_followed_tag_is_told_apart_by_its_digests():
    old, new = (f"acme/web:main@sha256:{each * 64}" for each in "ab")

    _, [paragraph] = message(record(old="main", new="main", previous_image=old, image=new))

    assert "sha256:aaaaaaaaaaaa → main at sha256:bbbbbbbbbbbb" in paragraph


@pytest.mark.parametrize(
    "text",
    ["@here", "<!channel>", "<#C1>", "[x](y)", "https://10.0.0.1/x", "www.example.com", "example.com/x"],
)
def test_quoted_text_makes_no_mention_and_no_link(text):
    _, [paragraph] = message(record(reason=f"the registry said {text}", requested_by=text))

    assert "the registry said" in paragraph
    assert text not in paragraph


def test_the_link_to_our_own_pull_request_is_kept():
    url = "https://git.example.com/acme/deploy/pulls/7"

    _, [paragraph] = message(record(outcome="Proposed", reason=f"opened {url} to update", pull_request=url))

    assert url in paragraph


def test_it_counts_what_needs_a_person_among_what_is_left_out():
    summary = Summary("u" * 63)
    for number in range(17):
        summary.add(record(outcome="RolloutFailed", repository=f"r{number}", unresolved=NOT_ROLLED_BACK))

    while summary:
        last, summary = summary.split()
        assert len(last.title() + last.body()) < 2000

    assert last.body().endswith("And 2 more, of which 2 need a person; see the audit log.")


@pytest.mark.parametrize(
    ("fields", "sent"),
    [
        ({}, ["approval"]),
        ({"holds": []}, []),
        ({"holds": ["failed"]}, ["failed"]),
        ({"outcomes": ["Updated"]}, []),
        ({"outcomes": ["Held"]}, ["approval", "failed", "age"]),
        ({"outcomes": ["Held"], "holds": ["age"]}, ["age"]),
    ],
)
def test_holds_are_filtered_like_outcomes(fields, sent):
    destination = NotificationBlock.model_validate({"url": "json://127.0.0.1", **fields}).build(0)

    holds = ["approval", "failed", "age"]
    assert [each for each in holds if destination.wants(record(outcome="Held", hold=each))] == sent


def test_what_a_release_changes_says_from_which_version_and_never_costs_the_command():
    changes = {"image_changes": "size +1.0 MB", "changes_url": "https://github.com/a/b/compare/" + "c" * 300}
    _, [paragraph] = message(record(**changes), record("api", old="0.9.0"))
    assert paragraph.endswith(f"New image, beside 1.0.0: size +1.0 MB\n{changes['changes_url']}")

    held = {"outcome": "Held", "hold": "approval", "reason": "r" * 500, "repository": "acme/" + "w" * 190}
    _, [paragraph] = message(*(record(each * 100, **held, **changes) for each in "abcde"))
    assert ("New image" in paragraph, paragraph.endswith("--instance prod`")) == (False, True)
