"""`scheme: newest`, on the real registry."""

import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.registries import PASSWORD, always, basic_login, only, open_site, through
from updater import CheckFailed, Held, NoNewVersion, RegistryGetter, Skipped, UnsignedValidator, Updated
from updater.decide.downgrade import downgrade_gate
from updater.decide.finder import ReleaseFinder
from updater.model.image import ImageRef
from updater.model.patterns import Pattern
from updater.model.workload import PullIdentity
from updater.policy.policy import ReleaseSource
from updater.registry import build_times
from updater.registry.build_times import BuildTime
from updater.sources import newest
from updater.sources.getter import Offer

PATTERN = "main-[0-9a-f]{7}"
RULES = newest.NewestRules(Pattern(PATTERN))
START = datetime(2024, 1, 1, tzinfo=UTC)
FUTURE = "2099-01-01T00:00:00Z"


def day(number):
    return (START + timedelta(days=number)).isoformat()


@pytest.fixture
async def site(registry):
    async with open_site(registry) as opened:
        opened.source = ReleaseSource(RegistryGetter(scheme="newest", pattern=PATTERN), [UnsignedValidator()])
        yield opened


async def poll(site, running, source=None):
    site.client.invalidate()
    site.front.seen.clear()
    running, repositories = through(site.front, running), site.client.for_workload(None)
    gate = downgrade_gate(source := source or site.source, running, repositories)
    return (await ReleaseFinder(source, running, repositories, [gate]).find()).outcome


def requests(site):
    return [each.path.removeprefix(f"/v2/{site.name}/") for each in site.front.seen]


def unpinned(image):
    return ImageRef(image.repository, image.tag)


@pytest.mark.parametrize(
    "form", [lambda image: image, unpinned, lambda image: ImageRef(image.repository, None, image.digest)]
)
async def test_the_latest_build_that_matches_wins_whatever_the_order_of_names_and_pushes(site, form):
    running, wanted = site.push("main-ccccccc", created=day(2)), site.push("main-0000001", created=day(5))
    site.push("main-fffffff", created=day(1))
    site.push("main-eeeeeee", created=day(4), platforms=["linux/amd64", "linux/arm64"])
    site.push("pr-aaaaaaa", created=day(9))

    assert (await poll(site, form(running))).image == through(site.front, wanted)
    assert isinstance(await poll(site, form(wanted)), NoNewVersion)


async def test_it_never_goes_back_from_a_later_build_that_does_not_match(site):
    site.push("main-aaaaaaa", created=day(1))
    assert isinstance(await poll(site, site.push("hotfix", created=day(2))), NoNewVersion)


async def test_a_floating_tag_is_pinned_to_the_build_that_it_names(site):
    build = site.push("main-aaaaaaa", created=day(1))
    site.registry.tag(build, "latest")
    assert (await poll(site, ImageRef(build.repository))).image == through(site.front, build)


async def test_a_second_tag_on_the_running_build_or_on_its_index_is_no_update(site):
    running = site.push("main-aaaaaaa", created=day(1), platforms=["linux/amd64", "linux/arm64"])
    site.registry.tag(running, "main-bbbbbbb")
    arm = (await (await site.open()).manifest(running.digest)).manifests[1].digest

    for digest in (running.digest, arm):
        assert isinstance(await poll(site, ImageRef(running.repository, running.tag, digest)), NoNewVersion)


async def test_a_poll_of_2000_unchanged_tags_costs_only_the_list(site):
    images = [
        site.push(f"main-a{n:06x}", created=(START + timedelta(minutes=n)).isoformat()) for n in range(2000)
    ]
    assert (await poll(site, images[0])).next_version == images[-1].tag
    assert max(requests(site).count(f"manifests/{each.tag}") for each in images[:-1]) == 1
    await poll(site, images[-1])

    # Neither a new password nor polls without it make it start again.
    site.client.invalidate()
    site.client.invalidate()
    assert isinstance(await poll(site, images[-1]), NoNewVersion)
    assert set(requests(site)) == {"tags/list"}

    new = site.push("main-0000000", created=day(9))
    assert (await poll(site, images[-1])).next_version == new.tag
    assert len([each for each in requests(site) if each != "tags/list"]) == 4


@pytest.mark.parametrize(
    ("running", "others", "reason"),
    [
        (None, [day(2)], "the running image has no build date"),
        ("1970-01-01T00:00:00Z", ["1970-01-01T00:00:00Z"], "or a placeholder such as 1970"),
        (FUTURE, [day(2)], "the running image has a build date in the future"),
        (day(1), [None], "main-b000000 has no build date"),
        (day(1), [FUTURE, day(0)], "main-b000000 has a build date in the future"),
        (
            day(1),
            [day(1), day(1)],
            "main-b000000 and 2 others have the same build date, 2024-01-02T00:00:00Z",
        ),
        (day(1), [day(3), day(3), day(2)], "main-b000000 and main-b000001 have the same build date"),
    ],
)
async def test_dates_that_give_no_order_are_never_guessed_at(site, running, others, reason):
    image = site.push("main-aaaaaaa", created=running)
    for number, created in enumerate(others):
        site.push(f"main-b{number:06}", created=created)

    outcome = await poll(site, image)

    assert (type(outcome), outcome.code) == (Skipped, "UnorderedBuilds")
    assert reason in outcome.reason


async def test_a_build_without_a_usable_date_keeps_no_other_back(site):
    running, new = site.push("main-aaaaaaa", created=day(1)), site.push("main-bbbbbbb", created=day(2))
    site.push("main-ccccccc", created=FUTURE)

    outcome = await poll(site, running)

    assert (type(outcome), outcome.next_version) == (Updated, new.tag)
    assert "main-ccccccc has a build date in the future" in outcome.reason


async def test_a_date_from_the_future_is_no_truer_once_it_has_passed(site, monkeypatch):
    running = site.push("main-aaaaaaa", created=day(1))
    site.push("main-ccccccc", created=FUTURE)
    await poll(site, running)
    monkeypatch.setattr(build_times, "system_clock", lambda: datetime(2100, 1, 1, tzinfo=UTC))

    assert isinstance(await poll(site, running), Skipped)


async def test_a_tag_that_has_moved_to_an_earlier_build_since_its_lookup_is_held(site):
    old, running = site.push("main-0000000", created=day(0)), site.push("main-aaaaaaa", created=day(1))
    site.push("main-bbbbbbb", created=day(2))
    await poll(site, running)
    site.registry.tag(old, "main-bbbbbbb")

    outcome = await poll(site, running)

    assert (type(outcome), outcome.hold) == (Held, "downgrade")


async def test_a_running_image_that_the_registry_has_lost_is_compared_only_if_it_was_seen(site):
    running, new = site.push("main-aaaaaaa", created=day(1)), site.push("main-bbbbbbb", created=day(2))
    never_seen = ImageRef(running.repository, "main-ddddddd")
    assert "the running image can't be read" in (await poll(site, never_seen)).reason

    await poll(site, unpinned(running))
    site.front.hook = only(running.tag, always(404))
    assert (await poll(site, unpinned(running))).next_version == new.tag


async def test_an_outage_decides_nothing_and_what_was_read_is_not_read_again(site):
    images = [site.push(f"main-a{n:06}", created=day(n)) for n in range(30)]
    site.front.hook = only(images[3].tag, always(503))
    assert isinstance(await poll(site, images[0]), CheckFailed)

    site.front.hook = None
    assert (await poll(site, images[0])).next_version == images[-1].tag
    assert f"manifests/{images[20].tag}" not in requests(site)


async def test_a_refused_tag_is_asked_for_again_ever_less_often(site, monkeypatch):
    running, refused = site.push("main-aaaaaaa", created=day(1)), site.push("main-bbbbbbb", created=day(0))
    site.front.hook, asked = only(refused.tag, always(412)), []
    for minute in range(0, 600, 5):
        monkeypatch.setattr(build_times, "monotonic", lambda seconds=60 * minute: seconds)
        outcome = await poll(site, running)
        assert (type(outcome), "main-bbbbbbb answered 412" in outcome.reason) == (CheckFailed, True)
        asked += [minute] * (f"manifests/{refused.tag}" in requests(site))
    assert asked == [0, 5, 10, 20, 40, 80, 160, 320]


async def test_too_many_tags_are_refused_before_any_is_looked_up(site, monkeypatch):
    monkeypatch.setattr(newest, "MAX_DATED_TAGS", 3)
    images = [site.push(f"main-a{n:06}", created=day(n)) for n in range(4)]

    outcome = await poll(site, images[0])

    assert isinstance(outcome, CheckFailed)
    assert "looks up at most 3; narrow `pattern`" in outcome.reason
    assert not [each for each in requests(site) if "main-" in each]


async def test_a_pattern_that_matches_nothing_is_not_up_to_date(site):
    assert "matches the pattern" in (await poll(site, site.push("master-aaaaaaa", created=day(1)))).reason


@pytest.mark.parametrize("seed", range(50))
def test_whatever_is_offered_was_built_later_and_the_first_is_the_latest(seed):
    dice = random.Random(seed)
    dates = [None, *(START + timedelta(days=n) for n in range(12))]
    builds = {f"t{n}": BuildTime(dice.choice(dates), n) for n in range(dice.randint(1, 8))}
    running = BuildTime(dice.choice(dates[1:]), -1)

    found = RULES.choose("running", running, builds)

    later = sorted(
        (each.created for each in builds.values() if each.created and each.created >= running.created),
        reverse=True,
    )
    is_clear = later and later[0] > running.created and later[1:2] != later[:1]
    offered = [builds[tag].created for tag in found.tags] if isinstance(found, Offer) else []
    assert offered[:1] == (later[:1] if is_clear else [])
    assert all(each > running.created for each in offered)
    assert found == RULES.choose("running", running, dict(reversed(builds.items())))


@pytest.mark.parametrize(
    ("running", "other", "pattern"),
    [
        ("main-3f2a9c1", "main-0e1d2c3", "main-[0-9a-f]{7}"),
        ("sha-1234567", "sha-abcdef0", "sha-[0-9a-f]{7}"),
        ("a" * 40, "b" * 40, "[0-9a-f]{40}"),
        ("web.g3f2a9c1-arm", "web.g0e1d2c3-arm", r"web\.g[0-9a-f]{7}-arm"),
        # Digits alone would pass for a version, and 7654321 for a later one.
        ("main-1234567", "main-abcdef0", "main-[0-9a-f]{7}"),
        ("1.0.0-3f2a9c1", "1.0.0-0e1d2c3", r"1\.0\.0-[0-9a-f]{7}"),
    ],
)
async def test_other_schemes_name_the_setting_that_follows_commit_tags(site, running, other, pattern):
    image, new = site.push(running, created=day(1)), site.push(other, created=day(2))
    for tag in ("7654321", *(f"fffff0{n}" for n in range(6))):
        site.push(f"main-{tag}", created=day(0))

    outcome = await poll(site, image, ReleaseSource(RegistryGetter("major"), [UnsignedValidator()]))

    assert isinstance(outcome, Skipped | NoNewVersion)
    assert f"source: {{registry: {{scheme: newest, pattern: '{pattern}'}}}}" in outcome.reason
    advised = ReleaseSource(RegistryGetter(scheme="newest", pattern=pattern), [UnsignedValidator()])
    assert (await poll(site, image, advised)).next_version == new.tag


@pytest.mark.parametrize(
    ("tags", "pattern"),
    [
        (["build-1234567", "build-1234568"], None),
        (["20240101", "20240201", *(f"3f2a9c1{n}" for n in range(9))], None),
        (["12345678", "12345679", "3f2a9c1d", "0e1d2c3b"], None),
        (["12345678", "12345679", *(f"3f2a9c1{n}" for n in range(9))], r"\d{8}"),
    ],
)
async def test_a_date_or_a_build_number_beside_commit_tags_is_still_a_version(site, tags, pattern):
    running, new, *_ = [site.push(each) for each in tags]
    source = ReleaseSource(RegistryGetter("major", pattern=pattern), [UnsignedValidator()])
    assert (await poll(site, running, source)).next_version == new.tag


@pytest.mark.parametrize("form", [lambda image: image, unpinned])
async def test_under_base_image_the_running_date_is_that_of_the_image_that_runs(site, form):
    running = form(site.registry.push(f"{site.name}-old", "latest", created=day(5)))
    site.push("latest", created=day(1))
    site.push("main-bbbbbbb", created=day(2))
    source = replace(site.source, base_image=f"{site.front.host}/{site.name}")
    assert isinstance(await poll(site, running, source), NoNewVersion)

    new = site.push("main-ccccccc", created=day(6))
    for each in (source, source.narrowed((), "ccccccc")):
        assert (await poll(site, running, each)).image == through(site.front, new)
    finder = ReleaseFinder(source.for_group(()), through(site.front, running), site.client.for_workload(None))
    assert await finder.why_withdrawn(through(site.front, new), passed_previous_wave=False) == ""


async def test_a_refusal_of_the_running_image_is_a_failure_with_the_registrys_answer(site):
    running = site.push("main-aaaaaaa", created=day(1))
    site.front.hook = only("/blobs/", always(403))

    outcome = await poll(site, running)

    assert (type(outcome), "answered 403" in outcome.reason) == (CheckFailed, True)


async def test_a_login_that_is_refused_learns_nothing_of_what_another_has_read(site):
    running = site.push("main-aaaaaaa", created=FUTURE)
    site.front.hook = basic_login
    before = await poll(site, running)
    site.log_in_with(PASSWORD)
    site.client.invalidate()
    theirs = site.client.for_identity(PullIdentity("shop", "default", ()))
    assert "in the future" in (await site.source.getter.offer(through(site.front, running), theirs)).reason

    assert await poll(site, running) == before


async def test_a_group_agrees_on_a_commit_whatever_is_around_it(site):
    tags = ["web-1234567", "worker-1234567", "web-abcdef0-1700000000", "worker-abcdef0-1700000099"]
    assert list(map(site.source.version_of, tags)) == ["1234567"] * 2 + ["abcdef0"] * 2
