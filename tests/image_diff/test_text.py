"""What is let through of somebody's labels, commands and attestations."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.releases import cyclonedx, spdx, trivy
from updater.image_diff.attested import Attested
from updater.image_diff.comparison import compare_attested
from updater.image_diff.facts import facts_in
from updater.image_diff.links import compare_url, read_source
from updater.image_diff.predicates import Finding, Package, read_packages, read_scan
from updater.registry.manifest import Manifest
from updater.targets.git.messages import defused
from updater.trust.claims import MALFORMED


def link(label, old="aaaaaaa", new="bbbbbbb"):
    return (
        compare_url(source, old, new).removesuffix("/aaaaaaa...bbbbbbb")
        if (source := read_source(label))
        else ""
    )


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("https://github.com/acme/web", "https://github.com/acme/web/compare"),
        (" HTTPS://GitHub.com/acme/web.git/\n", "https://github.com/acme/web/compare"),
        (
            "git+https://github.com/acme/web.git#1a2b3c4:mainline/debian",
            "https://github.com/acme/web/compare",
        ),
        ("https://github.com/acme/all/tree/main/web", "https://github.com/acme/all/compare"),
        ("https://gitlab-ci-token:s3cret@gitlab.com/a/b/web.git", "https://gitlab.com/a/b/web/-/compare"),
        (
            "https://gitlab.example.com/a/web/-/issues/12?token=s3cret",
            "https://gitlab.example.com/a/web/-/compare",
        ),
        ("https://git.example.com:3000/a/web/issues/12", "https://git.example.com:3000/a/web/compare"),
        ("https://codeberg.org/a/web/src/branch/main", "https://codeberg.org/a/web/compare"),
        ("https://github.com@evil.example.com/a/web", "https://evil.example.com/a/web/compare"),
        ("https://bitbucket.org/a/web", ""),
        ("https://example.com/web", ""),
        ("http://github.com/acme/web", ""),
        ("git@github.com:acme/web.git", ""),
        ("javascript:alert(1)//github.com/a/b", ""),
        ("https://github.com/a/b) fixes #1", ""),
        ("https://github.com/a/b\n@someone", ""),
        ("https://git.example.com/a/b/../../c", ""),
        ("https://g\u0456thub.com/a/b", ""),
        ("https://github.com/a/" + "b" * 300, ""),
    ],
)
def test_only_a_plain_https_address_becomes_a_link(label, expected):
    assert link(label) == expected


@pytest.mark.parametrize(
    "revision", ["", "aaaaaaa", "aaaaaaa1234", "../../issues/1", "a b", "x>", "a..b", "f" * 65]
)
def test_no_link_compares_with_this_revision(revision):
    assert link("https://github.com/acme/web", new=revision) == ""


@given(st.text("ab/.:@#?-_~ \n<>()[]\\`%", max_size=30), st.text("ab1/.-_@# ", max_size=8))
def test_a_link_has_nothing_that_markup_reads(rest, revision):
    assert re.fullmatch(r"(https://[\w.:/~-]+)?", link(f"https://{rest}", new=revision), re.ASCII)


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["/web", "--port=8080", "-v"], "/web --port=8080 -v"),
        (["/web", "--url=https://s3cret-value.example.com"], "/web --url=https://<env:TENANT>.example.com"),
        (["sh", "-c", "PIN=1234 A='b c' exec /web"], "sh -c PIN=… A=… exec /web"),
        (["/web", "--dsn=it's a secret"], "/web --dsn=<env:DSN>"),
        (["/web", "--password", "-two words", "-v"], "/web --password … -v"),
        (["/web", "--passphrase", "abc", "--passphrase=abc"], "/web --<env:LOGIN> … --<env:LOGIN>=…"),
        (
            ["sh", "-c", "/web --passphrase abc -H 'X-Api-Key: abc'"],
            "sh -c /web --<env:LOGIN> … -H 'X-Api-Key: …",
        ),
        (
            ["/web", "root:abc@tcp(db)/shop", "Authorization: Basic YQ=="],
            "/web tcp(db)/shop Authorization: Basic …",
        ),
        (["env", "PHRASE=two words", "/web"], "env PHRASE=… /web"),
        (["/web", "--db-password", "abc", "--api-key=abc", "-v"], "/web --db-password … --api-key=… -v"),
        (["/web", "postgres://me:abc@db/shop"], "/web postgres://db/shop"),
        (["curl", "-H", "Authorization: Bearer abc"], "curl -H Authorization: Bearer …"),
    ],
)
def test_a_command_shows_no_value_of_the_environment_and_no_password(arguments, shown):
    config = {
        "config": {
            "Env": ["TENANT=s3cret-value", "DEBUG=1", "LOGIN=passphrase", "DSN=it's a secret"],
            "Entrypoint": arguments,
        }
    }
    assert facts_in(Manifest(), Manifest(), json.dumps(config).encode()).entrypoint.shown == shown


def test_a_base_image_loses_its_login_and_root_has_one_name():
    labels = {"org.opencontainers.image.base.name": f"me:s3cret@example.com/base:1@sha256:{'a' * 64}"}
    facts = facts_in(
        Manifest(), Manifest(), json.dumps({"config": {"Labels": labels, "User": "0:0"}}).encode()
    )
    assert (facts.base_name, facts.base_digest, facts.user) == (
        "example.com/base:1",
        f"sha256:{'a' * 64}",
        "root",
    )


@pytest.mark.parametrize(
    ("text", "harmless"),
    [
        ("@alice and (@acme/team)", "(at)alice and ((at)acme/team)"),
        ("fixes #12, closes acme/web#3, !4 and gh-5", "fixes # 12, closes acme/web# 3, ! 4 and gh- 5"),
        ("Closes https://example.com/a/b/issues/1", "Closes https[:]//example.com/a/b/issues/1"),
        ("Resolves: JIRA-1", "Resolves:_JIRA-1"),
        ("[skip ci]", "(skip ci]"),
        ("web:1@sha256:ab, CVE-2024-1 is fixed", "web:1@sha256:ab, CVE-2024-1 is fixed"),
    ],
)
def test_a_forge_acts_on_nothing_in_it(text, harmless):
    assert defused(text) == harmless


@pytest.mark.parametrize(
    "predicate",
    [
        spdx(curl="8"),
        cyclonedx(curl="8"),
        json.dumps(spdx(curl="8")),
        {"Data": cyclonedx(curl="8"), "Timestamp": ""},
    ],
)
def test_every_form_of_an_sbom_names_a_package_alike(predicate):
    assert read_packages(predicate) == {Package("curl", "deb"): {"8"}}


def test_the_image_itself_and_its_files_are_no_packages():
    nested = {"name": "core", "version": "7", "purl": "pkg:npm/%40babel/core@7"}
    others = [
        {"type": "file", "name": "/bin/sh"},
        {"type": "container", "name": "web", "version": "1", "components": [nested]},
    ]
    assert read_packages({"components": others}) == {Package("@babel/core", "npm"): {"7"}}


@pytest.mark.parametrize(
    ("result", "finding"),
    [
        (trivy({"CVE-1": "HIGH"})["scanner"]["result"], Finding("high", "openssl")),
        (
            {"matches": [{"vulnerability": {"id": "CVE-1", "severity": "High"}, "artifact": {"name": "z"}}]},
            Finding("high", "z"),
        ),
        ({"runs": [{"results": [{"ruleId": "CVE-1"}]}]}, Finding("", "")),
        ([{"id": "CVE-1", "severity": [{"score": "5.2"}, {"score": "medium"}]}], Finding("medium", "")),
    ],
)
def test_each_scanners_result(result, finding):
    assert read_scan({"scanner": {"result": result}}).findings == {"CVE-1": finding}


@pytest.mark.parametrize("result", [None, {}, {"findings": ["CVE-1"]}, "clean", {"runs": [{}]}])
def test_a_result_of_an_unknown_format_is_no_clean_scan(result):
    with pytest.raises(MALFORMED):
        read_scan({"scanner": {"result": result}})


def test_huge_attestations_give_a_short_text_with_the_worst_first():
    def attested(start, version):
        packages = {f"{n}{'p' * 500}": version * 500 for n in range(start, start + 5000)}
        findings = {
            f"CVE-{n}{'x' * 500}": "CRITICAL" if n == 5500 else "LOW" for n in range(start, start + 5000)
        }
        return Attested({"spdx": read_packages(spdx(**packages))}, read_scan(trivy(findings)))

    lines = compare_attested(attested(0, "1"), attested(1000, "2")).lines

    assert (len(lines), sum(map(len, lines)) < 3500) == (36, True)
    assert (lines[0], lines[16]) == (
        "packages: 4,000 changed, 1,000 added, 1,000 removed",
        "  and 5,985 more",
    )
    assert lines[18].startswith("  CVE-5500")
