"""An old build under a newer tag is held, and every honest release that looks like one is not."""

import pytest

from tests.support.registries import always, only, open_site, through
from updater import DigestGetter, RegistryGetter, StaticGetter, UnsignedValidator, VersionUpdater
from updater.decide.downgrade import is_older_by_label, lower_tags
from updater.maintenance.trigger import AlwaysTrigger
from updater.model.image import ImageRef
from updater.model.outcomes import CheckFailed, Held, Updated
from updater.model.workload import Workload
from updater.sources.version import parse_version

JANUARY, MARCH, MAY = (f"2025-0{month}-01T00:00:00Z" for month in "135")


@pytest.fixture
async def site(registry):
    async with open_site(registry) as opened:
        yield opened


def tag_again(site, old, new):
    site.registry.tag(ImageRef(f"{site.registry.host}/{site.name}", old), new)


async def decide(site, running, getter=None):
    parts = getter or RegistryGetter(), [UnsignedValidator()], [AlwaysTrigger()]
    updater = VersionUpdater(*parts, plain_http=site.front.host)
    return await updater.get_version(Workload("Deployment", "shop", "web"), through(site.front, running))


@pytest.mark.parametrize(
    ("old", "running", "proof"),
    [
        (
            {"version": "1.0.0", "created": MAY},
            {"version": "v1.5.0", "created": MARCH},
            "labelled as version 1.0.0",
        ),
        ({"created": JANUARY}, {"created": MARCH}, "the same build as 1.0.0"),
        ({"created": JANUARY}, {"version": "1.5.0", "created": MARCH}, "the same build as 1.0.0"),
        (
            {"version": "22.04", "created": JANUARY},
            {"version": "22.04", "created": MARCH},
            "the same build as 1.0.0",
        ),
        ({}, {}, "the same build as 1.0.0"),
    ],
    ids=["label", "no label", "labelled since", "inherited label", "no date"],
)
async def test_an_old_build_under_a_newer_tag_is_held(site, old, running, proof):
    site.push("1.0.0", **old)
    running = site.push("1.5.0", **running)
    tag_again(site, "1.0.0", "1.6.0")

    for getter in (RegistryGetter(), StaticGetter("1.6.0")):
        held = await decide(site, running, getter)
        assert (type(held), held.hold, proof in held.reason) == (Held, "downgrade", True)
    assert (await decide(site, running, RegistryGetter(allow_downgrade=True))).image.tag == "1.6.0"
    site.push("1.5.1")
    assert (await decide(site, running)).image.tag == "1.5.1"


@pytest.mark.parametrize(
    ("old", "running", "new", "labels"),
    [
        ("1.5.0-r1", "1.5.0-r3", "1.5.0-r4", None),
        ("1.5.0-r1", "1.5.0-r3", "1.6.0-r0", ("1.5.0-r1", "1.5.0-r3")),
        ("2022-CU9-ubuntu-22.04", "2022-CU12-ubuntu-22.04", "2022-CU13-ubuntu-22.04", None),
        ("1.6.0-rc.1", "1.6.0-rc.2", "1.6.0-rc.3", ("1.6.0-rc.1", "1.6.0-rc.2")),
        ("1.6.0-rc.1", "1.6.0-rc.2", "1.6.0-rc.3", None),
        ("1.0.0", "1.5.0", "1.6.0", ("3.19.1", "1.5.0")),
        ("1.4", "1.5.0", "1.6.0", None),
    ],
)
async def test_so_is_one_of_any_form_of_tag(site, old, running, new, labels):
    site.push(old, **{"version": labels[0]} if labels else {})
    running = site.push(running, **{"version": labels[1]} if labels else {})
    tag_again(site, old, new)

    assert (await decide(site, running, StaticGetter(new))).hold == "downgrade"


@pytest.mark.parametrize(("label", "outcome"), [("1.27.3", Updated), ("1.9.0", Held), ("2.4.9", Held)])
async def test_a_later_build_may_have_its_base_images_label_but_not_an_earlier_releases(site, label, outcome):
    site.push("1.9.0")
    running = site.push("2.5.0", version="2.5.0", created=MARCH)
    site.push("2.6.0", version=label, created=MAY)

    assert isinstance(await decide(site, running), outcome)


async def test_so_is_one_platform_of_an_old_build(site):
    platforms = ["linux/amd64", "linux/arm64"]
    old, running = (site.push(tag, platforms=platforms) for tag in ("1.0.0", "1.5.0"))
    part = (await (await site.open()).manifest(old.digest)).manifests[0]
    site.registry.tag(ImageRef(old.repository, None, part.digest), "1.6.0")

    assert (await decide(site, running)).hold == "downgrade"


async def test_a_followed_tag_that_moves_back_is_held(site):
    site.push("1.5.1", version="1.5.1")
    running = site.push("1.5", version="1.5.3")
    tag_again(site, "1.5.1", "1.5")

    assert (await decide(site, running, DigestGetter())).hold == "downgrade"
    assert isinstance(await decide(site, running, DigestGetter(allow_downgrade=True)), Updated)


@pytest.mark.parametrize(
    ("running", "new", "also"),
    [
        ({"created": MAY}, {"created": MARCH}, "1"),
        ({"version": "1.5.0", "created": MAY}, {"version": "1.6.0", "created": MARCH}, "latest"),
        ({"version": "1.5.0", "created": MAY}, {"version": "1.6.0-rc.1", "created": MARCH}, "1.6.0-rc.1"),
        ({"created": MAY}, {"created": MARCH}, "1.6.0-rc.1"),
        ({"version": "24.04", "created": MARCH}, {"version": "22.04", "created": MAY}, "latest"),
        ({"version": "1.5.0"}, {"version": "0.9"}, "latest"),
        ({"created": "1970-01-01T00:00:00Z"}, {"created": "1970-01-01T00:00:00Z"}, "pr-1"),
        ({}, {}, "1.6"),
        ({}, {}, "0.0.0-20260901-abcdef1"),
        ({}, {}, "1.4.0-7-g1a2b3c4"),
    ],
    ids=[
        "backport",
        "labelled backport",
        "rc",
        "rc by date",
        "inherited",
        "label lost",
        "epoch",
        "no date",
        "ci",
        "describe",
    ],
)
async def test_an_honest_release_is_an_update(site, running, new, also):
    site.push("1.0.0")
    running, new = site.push("1.5.0", **running), site.push("1.6.0", **new)
    tag_again(site, "1.6.0", also)

    assert (await decide(site, running)).image.digest == new.digest


async def test_a_later_build_costs_no_search(site):
    site.push("1.0.0")
    running = site.push("1.5.0", created=MARCH)
    site.push("1.6.0", created=MAY)

    assert isinstance(await decide(site, running), Updated)
    assert not [each for each in site.front.seen if each.path.endswith("/1.0.0")]


async def test_an_outage_during_the_search_lets_nothing_pass(site):
    site.push("1.0.0")
    running = site.push("1.5.0")
    tag_again(site, "1.0.0", "1.6.0")
    site.front.hook = only("/1.0.0", always(status=503))

    assert isinstance(await decide(site, running), CheckFailed)


async def test_a_named_version_needs_no_right_to_list(site):
    running = site.push("1.5.0")
    site.push("1.6.0")
    site.front.hook = only("/tags/list", always(status=403))

    assert isinstance(await decide(site, running, StaticGetter("1.6.0")), Updated)


@pytest.mark.parametrize(
    ("running", "running_label", "tag", "label", "is_older"),
    [
        ("1.5.0-alpine", "1.5.0+abc", "1.6.0-alpine", "1.4.9", True),
        ("1.5.0", "1.5.0", "1.6.0", "1.5.0-rc.1", True),
        ("1.5.0", "1.5.0", "1.6.0", "1.5.0", None),
        ("1.5.0", "1.5.0+9", "1.5.0", "1.5.0+8", False),
        ("1.6.0-rc.2", "1.6.0-rc.2", "1.6.0", "1.6.0-rc.1", False),
        ("1.5.0", "main", "1.6.0", "1.0.0", None),
        ("1.5.0", "3.1.0", "1.6.0", "1.0.0", None),
        ("25.1.0", "25.1.0", "25.2.0", "22.04", None),
    ],
)
def test_what_the_labels_say(running, running_label, tag, label, is_older):
    assert is_older_by_label(parse_version(running), running_label, parse_version(tag), label) is is_older


def test_only_earlier_releases_are_searched_and_the_nearest_first():
    tags = [
        "1",
        "1.5",
        "pr-1.0.0",
        "latest",
        "1.0.0",
        "v1.4.0",
        "1.4.9-alpine",
        "1.5.1-rc.1",
        "1.5.1",
        "1.5.2",
    ]

    found = lower_tags(tags, parse_version("1.5.1"), parse_version("1.5.2"))

    assert found == ["1.5.1-rc.1", "v1.4.0", "1.0.0", "1.4.9-alpine"]
