import re

import pytest

from updater.model.patterns import Pattern
from updater.model.ranges import Range
from updater.sources.limits import Limits
from updater.sources.tag_rules import TagRules

HEX = "ab12" * 16


def choose(running, tags, allow="major", *, pattern=None, within=None, prerelease=False):
    rules = TagRules(Limits(allow, within and Range.parse(within), prerelease), pattern and Pattern(pattern))
    return rules.choose(running, [running, *tags.split()])


def best(*arguments, **rules):
    return next(iter(choose(*arguments, **rules).tags), None)


@pytest.mark.parametrize(
    ("running", "tags", "chosen"),
    [
        ("v1.0.0", "v1.0.1-64.272fa09 v1.1.0-rc.1", None),
        ("v1.0.0", "1.1.0 v1.1.0", "v1.1.0"),
        ("1.0.0", "v1.2.0 1.1.0", "1.1.0"),
        ("1.9.0", "1.10.0 1.9.9 latest stable", "1.10.0"),
        ("3.15", "3.15.1 3.20 3.20.1", "3.20"),
        ("3", "3.20 4 edge 20240329", "4"),
        ("2021.12.1", "2022.04.1", "2022.04.1"),
        ("22.04", "22.10 24.04 noble", "24.04"),
        ("1.2.3.4", "1.2.3.10 1.2.4", "1.2.3.10"),
        ("1.2.3", "1.2.03 01.2.3", None),
        ("release-1.2.3", "release-1.3.0 hotfix-1.4.0 1.5.0", "release-1.3.0"),
        ("arm64v8-1.2.3", "arm64v8-1.2.4 arm32v7-1.3.0 amd64-1.3.0", "arm64v8-1.2.4"),
        ("pg16-v0.5.1", "pg16-v0.6.0 pg17-v0.7.0", "pg16-v0.6.0"),
        ("6.2.5-alpine", "6.2.6 6.2.6-alpine 6.2.7-bullseye", "6.2.6-alpine"),
        ("1.25.3-alpine", "1.25.4-alpine-slim 1.25.4-alpine3.18 1.25.4-perl", None),
        ("6.4.2-php8.2-apache", "6.4.3-php8.2-apache 6.5.0-php8.3-apache", "6.4.3-php8.2-apache"),
        ("v1.28.4-k3s1", "v1.28.5-k3s1 v1.29.0-rc1-k3s1", "v1.28.5-k3s1"),
        ("16.7.0-ce.0", "16.8.1-ce.0 16.9.0-ee.0", "16.8.1-ce.0"),
        ("1.2.3-x86_64", "1.2.4-x86_64 1.2.5-x86", "1.2.4-x86_64"),
        ("1.2.3-dev", "1.2.4-dev 1.2.5", "1.2.4-dev"),
        ("1.2.3", "1.2.4-dev 1.2.4-nightly 1.2.4-debug", None),
    ],
)
def test_a_candidate_has_the_running_tags_shape(running, tags, chosen):
    assert best(running, tags) == chosen


@pytest.mark.parametrize(
    ("running", "tags", "chosen"),
    [
        ("v8.9.0-ls101", "v8.9.0-ls99 v8.9.0-ls102", "v8.9.0-ls102"),
        ("17.0.3_7-jdk", "17.0.3_10-jdk 17.0.4_1-jre", "17.0.3_10-jdk"),
        ("16.1.0-debian-11-r9", "16.1.0-debian-11-r10 16.2.0-debian-12-r0", "16.1.0-debian-11-r10"),
        ("4.6.2-r0-ls300", "4.6.2-r1-ls301 4.6.2-r0-ls302", "4.6.2-r1-ls301"),
        ("3.5.9-10", "3.5.10-0 3.5.9-11", "3.5.10-0"),
        ("1.2.3-r1", "1.2.4-ls7", None),
        ("2024-01-15", "2024-01-09 2024-02-03", "2024-02-03"),
    ],
)
def test_build_counters_compare_as_numbers(running, tags, chosen):
    assert best(running, tags) == chosen


@pytest.mark.parametrize(
    ("running", "tags", "chosen"),
    [
        ("1.2.3", "1.2.4 917005", "1.2.4"),
        ("10.8.12", "10.8.13 2021.12.16", "10.8.13"),
        ("1.2.3", "1.2.4 1.2.20240101 20240101.1.0 1.2.5-20240101", "1.2.4"),
        ("41", "42 917005 2024 1234abc 123e456", "42"),
        ("20240115", "20240301 917005123 91700512", "20240301"),
        ("jammy-20240111", "jammy-20240227 noble-20240423", "jammy-20240227"),
        ("1.2.3", f"sha256-{HEX}.sig sha256-{HEX}.att sha256-{HEX} sha-1234567", None),
    ],
)
def test_dates_commits_and_signatures_are_not_releases(running, tags, chosen):
    assert best(running, tags) == chosen


@pytest.mark.parametrize(
    ("running", "tags", "chosen", "with_pre_releases"),
    [
        ("1.3.0-rc.1", "1.3.0-rc.2 1.3.0", "1.3.0", "1.3.0"),
        ("1.3.0-rc.9", "1.3.0-rc.10 1.3.0-beta.11", None, "1.3.0-rc.10"),
        ("1.3.0-rc9", "1.3.0-rc10", None, "1.3.0-rc10"),
        ("1.3.0-rc.01", "1.3.0-rc.02", None, "1.3.0-rc.02"),
        ("1.3.0-rc.1-r9", "1.3.0-rc.1-r10", None, "1.3.0-rc.1-r10"),
        ("1.3.0", "1.3.0-rc.2", None, None),
        ("1.2.0", "1.2.1 1.3.0-RC1 1.3.0-alpha.1", "1.2.1", "1.3.0-RC1"),
        ("1.2.0", "1.3.0-SNAPSHOT", None, "1.3.0-SNAPSHOT"),
        ("3.12.1-slim", "3.13.0a3-slim 3.13.0b1-slim 3.13.0rc1", None, "3.13.0b1-slim"),
        ("1.21-alpine", "1.22rc1-alpine 1.22-rc-alpine", None, "1.22rc1-alpine"),
        ("2024.1.0", "2024.2.0.dev20240101", None, "2024.2.0.dev20240101"),
        ("1.3.0-rc.1-alpine", "1.3.0 1.3.0-alpine", "1.3.0-alpine", "1.3.0-alpine"),
        ("1.3.0-rc.1-ee", "1.3.1 1.3.0-ee", "1.3.0-ee", "1.3.0-ee"),
        ("v1.28.4-rc1-k3s1", "v1.28.4 v1.28.4-k3s1", "v1.28.4-k3s1", "v1.28.4-k3s1"),
        ("1.2.0", "1.3.0-rc.1-ce", None, None),
    ],
)
def test_pre_releases_are_candidates_only_when_asked_for(running, tags, chosen, with_pre_releases):
    assert best(running, tags) == chosen
    assert best(running, tags, prerelease=True) == with_pre_releases


@pytest.mark.parametrize(
    ("allow", "within", "chosen"),
    [
        ("patch", None, "1.2.1"),
        ("minor", None, "1.4.0"),
        ("major", None, "3.0.0"),
        ("major", "<3", "2.0.0"),
        ("minor", "<3", "1.4.0"),
        ("major", "^1.2, !=1.4.0", "1.3.0"),
        ("major", "1.1.x", None),
    ],
)
def test_allow_and_range_both_hold(allow, within, chosen):
    assert best("1.2.0", "1.1.9 1.2.1 1.3.0 1.4.0 2.0.0 3.0.0", allow, within=within) == chosen


def test_a_bare_number_is_a_major_version():
    assert best("15-alpine", "16-alpine", "minor") is None


@pytest.mark.parametrize(
    ("running", "pattern", "tags", "chosen"),
    [
        ("main-2", r"main-(\d+)", f"main-9 main-10 sha256-{HEX}.sig sha256-{HEX}", "main-10"),
        ("main-2", r"main-(\d+)", "main-10-debug x-main-11", None),
        ("main-2", r"main-\d+", "main-9 main-10", "main-10"),
        ("main-2", r"(\w+)-(\w+)", f"main-3 sha256-{HEX}", "main-3"),
        ("main-ffa12bc-9", r"main-\w+-(\d+)", "main-0a1b2c3-10 main-fffffff-8", "main-0a1b2c3-10"),
        ("8u392-b08-jdk", r"8u(\d+)-b(\d+)-jdk", "8u402-b06-jdk 8u92-b14-jdk", "8u402-b06-jdk"),
        (
            "RELEASE.2023-12-23T07-19-11Z",
            r"RELEASE\.(.*)Z",
            "RELEASE.2024-01-16T16-07-38Z RELEASE.2024-01-18T22-51-28Z.fips",
            "RELEASE.2024-01-16T16-07-38Z",
        ),
        (
            "24.0.7-alpine3.18",
            r"([\d.]+)-alpine([\d.]+)",
            "24.0.9-alpine3.19 25.0.0-alpine3.19",
            "24.0.9-alpine3.19",
        ),
        ("1.2.0", r"1\.\d*[02468]\..*", "1.4.0 1.5.0 1.6.0-alpine 1.8.0-rc.1", "1.4.0"),
        ("3.9-temurin-17", r".*-17", "3.9-temurin-21 3.10-temurin-17", "3.10-temurin-17"),
        ("1.2.0", r".*", "1.3.0 2.0.0", "1.3.0"),
    ],
)
def test_a_patterns_groups_order_and_a_pattern_without_them_filters(running, pattern, tags, chosen):
    assert best(running, tags, "minor", pattern=pattern) == chosen


def test_a_patterns_groups_never_lead_from_a_release_to_its_own_candidate():
    assert best("1.3.0", "1.3.0-rc.2", pattern=r"([\d.]+)(?:-rc\.(\d+))?", prerelease=True) is None


@pytest.mark.parametrize(
    ("running", "tags", "chosen", "note"),
    [
        ("1.2.0", "1.3.0 2.0.0", "1.3.0", "2.0.0 is beyond allow: minor"),
        ("1.2.0", "1.3.0-rc.1", None, "1.3.0-rc.1 is a pre-release"),
        ("1.2.0", "1.3.0 1.3.0-rc.1 1.4.0-alpine", "1.3.0", ""),
        ("1.2.0", "1.2.0-alpine 1.2.0-386 1.2 1.1.0 alpine3.21 nanoserver-1809", None, ""),
        ("3.20", "3.20.1 3 20240329", None, ""),
        ("8.10.2-jdk-17", "8.10.2-jdk-21", None, ""),
        ("16", "16.4 18 18.6", None, "18 is beyond allow: minor"),
    ],
)
def test_the_note_says_why_a_newer_tag_was_passed_over(running, tags, chosen, note):
    assert best(running, tags, "minor") == chosen
    assert choose(running, tags, "minor").note == note


@pytest.mark.parametrize(
    ("running", "tags", "chosen"),
    [
        (
            "4.0.13-22-trixie",
            "4.0.13-24-trixie 4.0.14-20-trixie 4.0.14-22-trixie 4.0.14-24-trixie",
            "4.0.14-22-trixie",
        ),
        ("4.0.13-22", "4.0.13-24 4.0.14-24 4.0.14", None),
        ("4.0.13-22", "4.0.14-22 4.0.15", "4.0.14-22"),
        (
            "4.0.13-rc.1-22-trixie",
            "4.0.13-trixie 4.0.13-22-trixie 4.0.13-24-trixie 4.0.12-22-trixie",
            "4.0.13-22-trixie",
        ),
        ("8.10.1-jdk-17", "8.10.2-jdk-17 8.10.2-jdk-21", "8.10.2-jdk-17"),
        ("8.10.1-jdk-17", "8.10.1-jdk-21 8.10.2-jdk", None),
        ("3.9.1-acme-17", "3.9.2-acme-17 3.9.2-acme-21", "3.9.2-acme-17"),
        ("1.2.3-jdk11", "1.2.4-jdk17 1.2.5-jdk21", None),
        ("1.2.3-acme11", "1.2.4-acme17", None),
        ("1.2.3-cgroupv1", "1.2.3-cgroupv2 1.2.4-cgroupv1 1.2.4-cgroupv2", "1.2.4-cgroupv1"),
        ("1.2.3-armv6", "1.2.4-armv6 1.2.4-armv7", "1.2.4-armv6"),
        ("0.42.0-386", "0.42.1 0.42.1-arm64", None),
        ("1.0.0-jdk_17", "1.0.0-jdk_21 1.0.1-jdk_17 1.0.1-jdk_21", "1.0.1-jdk_17"),
        ("1.0.0-jdk_17", "1.0.1-jdk_21 1.0.1-jdk", None),
        ("1.0.0_17", "1.0.0_21 1.0.1_17 1.0.1_21", "1.0.1_17"),
        ("1.2.0-cgroupv1", "1.1.0-cgroupv1 1.2.0-cgroupv2 1.2.1-cgroupv1 1.2.1-cgroupv2", "1.2.1-cgroupv1"),
        ("1.2.0-cgroupv1", "1.2.0-cgroupv2", None),
        ("1.2.0-abi1", "1.1.0-abi1 1.2.0-abi2 1.2.1-abi1 1.2.1-abi2", "1.2.1-abi1"),
        ("2.0.0-1", "2.0.0-386 2.0.0-arm64 2.0.1-1 2.0.1-386", "2.0.1-1"),
        ("2.0.0-386", "2.0.0-1 2.0.1-1 2.0.1-386 2.0.2-1", "2.0.1-386"),
        ("python-3.11-v1.0.1", "python-3.11-v1.0.2 python-3.12-v1.0.1", "python-3.11-v1.0.2"),
        ("cuda-12.1-v1.0.1", "cuda-12.1-v1.0.2 cuda-12.4-v1.0.3", "cuda-12.1-v1.0.2"),
        ("cuda-12.1-devel-v1.0.1", "cuda-12.4-devel-v1.0.1", None),
        ("4.0.13-22-trixie", "4.0.14-trixie", None),
        ("3.9.6-sapmachine-17", "3.9.7-sapmachine-21 3.9.7-sapmachine", None),
        ("3.9.6-acme-17", "3.9.7-acme-21 3.9.8-acme-25", None),
        ("1.0.0-windows-1809", "1.0.1-windows-2004", None),
        *(
            (f"1.0.0-{name}{first}", f"1.0.1-{name}{first + 3} 1.0.2-{name}{first + 6}", None)
            for name, first in [
                ("cu", 118),
                ("jvm", 8),
                ("qt", 5),
                ("JDK", 11),
                ("zulu", 11),
                ("graalvm", 17),
            ]
        ),
        ("6.0-rc-32bit", "6.0 6.0-32bit", "6.0-32bit"),
        ("alpine3.20", "alpine3.20.1 alpine3.21 1.27-alpine3.20", None),
    ],
)
def test_a_number_that_names_a_flavour_stays(running, tags, chosen):
    assert best(running, tags) == chosen


@pytest.mark.parametrize(
    ("running", "tags", "chosen"),
    [
        ("v1.29.2-k3s2", "v1.29.3-k3s1 v1.29.4-k3s1", "v1.29.4-k3s1"),
        ("v1.29.2-k3s1", "v1.29.2-k3s2 v1.29.3-k3s1 v1.29.3-k3s2 v1.29.4", "v1.29.3-k3s2"),
        ("v1.29.2-rke2r2", "v1.29.3-rke2r1", "v1.29.3-rke2r1"),
        ("v1.11.1-eksbuild.4", "v1.11.1-eksbuild.11 v1.11.1-minimal-eksbuild.12", "v1.11.1-eksbuild.11"),
        ("1.2.3-acme.2", "1.2.4-acme.1", "1.2.4-acme.1"),
        ("1.2.3-acme5", "1.2.4-acme6 1.2.5-acme8", "1.2.5-acme8"),
        ("v1.16-debian-1", "v1.16-debian-2", "v1.16-debian-2"),
        ("3.5.9-0", "3.5.9-1 3.5.10-0 3.5.10-1", "3.5.10-1"),
        ("17.0.7-7", "17.0.8-7 17.0.9-11", "17.0.9-11"),
        ("1.2.3-20240101", "1.2.3-20240201 1.2.4-20240101 1.2.4-20240201", "1.2.4-20240201"),
        ("2023-06-15", "2023-07-15 2024-06-15 2024-07-15", "2024-07-15"),
        ("8u382-b05-jre", "8u402-b06-jre 8u402-b06-jdk 11.0.22_7-jre", "8u402-b06-jre"),
        ("17.0.7_7-jre", "17.0.8_7-jre 17.0.9_9-jre", "17.0.9_9-jre"),
        ("2.0.0-384", "2.0.1-386", "2.0.1-386"),
        ("2.0.0-386", "2.0.1-390", "2.0.1-390"),
        ("1.2.3-acme-2", "1.2.4-acme-1", "1.2.4-acme-1"),
        ("8u92-jdk", "8u102-jdk", "8u102-jdk"),
    ],
)
def test_a_vendors_revision_is_a_counter(running, tags, chosen):
    assert best(running, tags, "major" if running.startswith("2023") else "patch") == chosen


@pytest.mark.parametrize(
    ("running", "tags", "chosen"),
    [
        ("0.42.0", "0.42.0-386 0.42.0-arm64 0.43.0-1234 0.43.0-r1", None),
        ("1.2.3-1", "1.2.4", "1.2.4"),
        ("1.2.3-57", "1.2.1-41 1.2.2-50 1.2.4", "1.2.4"),
        ("13.0.1-security-01", "13.0.2 13.0.2-ubuntu", "13.0.2"),
        ("13.0.1-security-01-ubuntu", "13.0.2 13.0.2-ubuntu", "13.0.2-ubuntu"),
        ("13.0.1-security-01", "13.0.1 13.0.1-security-02", "13.0.1-security-02"),
        ("2.4.7-hotfix.1", "2.4.7 2.4.8", "2.4.8"),
        ("9.3_p2-r0-ls130", "9.6_p1-r0-ls140", "9.6_p1-r0-ls140"),
        ("bionic-20190912.1", "bionic-20190912 bionic-20200219", "bionic-20200219"),
        ("bionic-20190912", "bionic-20190912.1", "bionic-20190912.1"),
        ("17.0.8.1_1-jdk", "17.0.8_7-jdk 17.0.9_9-jdk", "17.0.9_9-jdk"),
        ("1.2.3.4", "1.2.3 1.2.4 1.2.4.1", "1.2.4.1"),
        ("3.15.1", "3.20", None),
    ],
)
def test_a_rebuild_leads_to_the_next_release_and_a_tag_gains_no_counter(running, tags, chosen):
    assert best(running, tags) == chosen


@pytest.mark.parametrize(
    ("running", "tags", "chosen"),
    [
        ("1.43.3.10861-07dfddaeb", "1.43.3.10896-cb3ebc72d", "1.43.3.10896-cb3ebc72d"),
        ("1.2.3-abc1234-arm64", "1.2.4-ea12345-arm64 1.2.5-def5678 1.2.6", "1.2.4-ea12345-arm64"),
        ("1.2.3-abc1234", "1.2.3-fff1234", None),
        ("1.2.3-abc1234", "1.2.4-7654321", "1.2.4-7654321"),
        ("1.2.4-7654321", "1.2.5-abc1234", "1.2.5-abc1234"),
        ("v1.2.3-14-gabc1234", "v1.2.3-15-g1234567", "v1.2.3-15-g1234567"),
        ("1.2.3", "1.2.4-abc1234", None),
        ("2fa-api-1.0.9", "2fa-api-1.0.63 2fa-web-1.0.70", "2fa-api-1.0.63"),
        ("389ds-v2.4", "389ds-v2.5", "389ds-v2.5"),
    ],
)
def test_commits_and_names_with_digits_are_no_obstacle(running, tags, chosen):
    assert best(running, tags, "minor") == chosen


@pytest.mark.parametrize(
    ("running", "tags", "named"),
    [
        ("24.0.7-alpine3.18", "24.0.9-alpine3.19 24.0.9 25.0.0-alpine3.19", "24.0.9-alpine3.19"),
        ("12-alpine3.17", "12-alpine3.21 18-alpine3.24", "12-alpine3.21"),
        ("0.42.0", "0.43.0-1234", "0.43.0-1234"),
        ("13.0.1", "13.0.1-security-01", "13.0.1-security-01"),
        ("v1.2.3", "1.3.0", "1.3.0"),
        ("1.2", "1.3.0", "1.3.0"),
        ("release-1.2.3", "2.0.0", "2.0.0"),
        ("2017-GDR2-ubuntu-22.04", "2017-GDR3-ubuntu-22.04 2017-GDR4-ubuntu-22.04", "2017-GDR4-ubuntu-22.04"),
        ("2017-GDR8", "2017-GDR9 2017-GDR10", "2017-GDR10"),
        ("1.1.1v", "1.1.1w", "1.1.1w"),
        ("8u402-b06-jre", "11.0.22_7-jre", "11.0.22_7-jre"),
        ("10.8.12", "2021.12.16", "2021.12.16"),
        ("main-3f2a9c1-1042", "main-0a1b2c3-1043", "main-0a1b2c3-1043"),
        ("RELEASE.2024-01-16T16-07-38Z", "RELEASE.2024-03-05T04-48-44Z", "RELEASE.2024-03-05T04-48-44Z"),
    ],
)
def test_a_newer_tag_off_the_line_is_named_with_settings_that_follow_it(running, tags, named):
    offer = choose(running, tags, "minor")
    assert offer.tags == ()
    advice = re.fullmatch(r"(\S+) .*set pattern: '(.*)'(?: and allow: (\w+))?\)", offer.note)
    assert advice[1] == named
    assert best(running, tags, advice[3] or "minor", pattern=advice[2]) == named


def test_the_advised_pattern_keeps_a_year_that_names_an_edition():
    assert r"'(2017)-GDR(\d+)'" in choose("2017-GDR2", "2017-GDR3", "minor").note


@pytest.mark.parametrize(
    ("running", "tags", "chosen"),
    [
        ("2022-CU9-ubuntu-22.04", "2022-CU12-ubuntu-22.04 2022-CU12-ubuntu-20.04", "2022-CU12-ubuntu-22.04"),
        ("2022-CU9-ubuntu-20.04", "2022-CU12-ubuntu-20.04 2022-CU13-ubuntu-22.04", "2022-CU12-ubuntu-20.04"),
        ("2019-CU9-ubuntu-20.04", "2019-CU30-ubuntu-20.04 2022-CU31-ubuntu-20.04", "2019-CU30-ubuntu-20.04"),
        ("2022-CU12", "2022-CU9 2022-latest", None),
        ("2.1.0-cu11", "2.1.0-cu12", None),
        ("2.1.0-CU118", "2.1.0-CU121", None),
    ],
)
def test_a_cumulative_update_rises_and_cuda_stays(running, tags, chosen):
    assert best(running, tags, "minor") == chosen
