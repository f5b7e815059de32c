"""Reads the packages in an SBOM, and the findings in a scan. Each raises one of `MALFORMED` for another format."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import unquote

from updater.net.http import json_object
from updater.trust.attestation import predicate_type, scan_finished

SBOM_TYPES = (predicate_type("spdx"), predicate_type("cyclonedx"))
SCAN_TYPES = (predicate_type("vuln"), "https://in-toto.io/attestation/vulns")
SEVERITIES = ("critical", "high", "medium", "low")

# What an SBOM lists beside packages: the image itself, its layers and its files.
_NO_PACKAGES = {"container", "file"}
_IMAGE_PURLS = ("pkg:oci/", "pkg:docker/")


class Package(NamedTuple):
    name: str
    ecosystem: str


Packages = dict[Package, set[str]]
"""With their versions. One image may hold several."""


class Finding(NamedTuple):
    severity: str
    """One of `SEVERITIES`, or empty."""
    package: str


class Scan(NamedTuple):
    findings: dict[str, Finding]
    """By the vulnerability's id."""
    finished: datetime | None


def read_packages(predicate: Any) -> Packages:
    """SPDX 2 or CycloneDX, as JSON."""
    # Older releases of cosign wrap the document, and `--type spdx` keeps it as text.
    document = predicate.get("Data", predicate) if isinstance(predicate, dict) else predicate
    document = json_object(document.encode()) if isinstance(document, str) else document
    listed = _in_spdx(document) if "packages" in document else _in_cyclonedx(document["components"])
    packages: Packages = defaultdict(set)
    for kind, purl, name, version in listed:
        if str(kind).lower() not in _NO_PACKAGES and not purl.startswith(_IMAGE_PURLS) and (purl or version):
            packages[_package(purl, str(name))].add(str(version or ""))
    return dict(packages)


def _in_spdx(document: Any) -> Iterator[tuple[object, str, object, object]]:
    for each in document["packages"]:
        purls = (
            one["referenceLocator"]
            for one in each.get("externalRefs") or ()
            if one["referenceType"] == "purl"
        )
        yield each.get("primaryPackagePurpose"), next(purls, ""), each["name"], each.get("versionInfo")


def _in_cyclonedx(components: Any) -> Iterator[tuple[object, str, object, object]]:
    for each in components or ():
        yield each.get("type"), each.get("purl") or "", each["name"], each.get("version")
        yield from _in_cyclonedx(each.get("components"))


def _package(purl: str, name: str) -> Package:
    """By its package URL, on which tools agree more than on its name."""
    ecosystem, slash, path = purl.removeprefix("pkg:").partition("?")[0].partition("#")[0].partition("/")
    if not slash:
        return Package(name, "")
    folder, _, last = path.rpartition("/")
    # Here the folder is the distribution, and no part of the name.
    folder = "" if ecosystem in {"apk", "deb", "rpm", "alpm"} else folder
    return Package(unquote("/".join(filter(None, [folder, last.partition("@")[0]]))), ecosystem)


def read_scan(predicate: Any) -> Scan:
    """The result may be Trivy's, Grype's, SARIF, or the list of in-toto's own predicate."""
    findings: dict[str, Finding] = {}
    for name, severity, package in _findings_in(predicate["scanner"]["result"]):
        level = str(severity).lower()
        finding = Finding(level if level in SEVERITIES else "", str(package or ""))
        findings[str(name)] = min(findings.get(str(name), finding), finding, key=by_severity)
    return Scan(findings, scan_finished(predicate))


def by_severity(finding: Finding) -> int:
    return SEVERITIES.index(finding.severity) if finding.severity else len(SEVERITIES)


def _findings_in(result: Any) -> Iterator[tuple[object, object, object]]:
    """An unknown format must not pass for a clean scan."""
    if isinstance(result, list):
        for each in result:
            scores = (str(one["score"]).lower() for one in each.get("severity") or ())
            yield each["id"], next((one for one in scores if one in SEVERITIES), ""), ""
    elif result.keys() & {"Results", "SchemaVersion"}:
        for each in (
            one for target in result.get("Results") or () for one in target.get("Vulnerabilities") or ()
        ):
            yield each["VulnerabilityID"], each.get("Severity"), each.get("PkgName")
    elif "matches" in result:
        for each in result["matches"] or ():
            found = each["vulnerability"]
            yield found["id"], found.get("severity"), each.get("artifact", {}).get("name")
    else:
        for each in (one for run in result["runs"] for one in run["results"]):
            yield each["ruleId"], "", ""
