"""Images with the labels and attestations that a CI pipeline gives them."""

import json

SOURCE = "https://github.com/acme/web"
OLD, NEW = "1a" * 20, "2b" * 20
COMPARE = f"{SOURCE}/compare/{OLD}...{NEW}"
ENV_VALUE = "hunter2-in-the-environment"
OCI = "org.opencontainers.image."


def built(revision, labels=None, created=None, **config):
    """Options for a push."""
    labels = {f"{OCI}source": SOURCE, f"{OCI}revision": revision} | {
        OCI + key: each for key, each in (labels or {}).items()
    }
    return {
        "created": created or f"2024-01-0{1 + (revision == NEW)}T00:00:00Z",
        "config": {"Labels": labels, "Env": [f"TOKEN={ENV_VALUE}"], **config},
    }


def spdx(**versions):
    return {
        "spdxVersion": "SPDX-2.3",
        "packages": [
            {
                "name": name,
                "versionInfo": each,
                "externalRefs": [
                    {"referenceType": "purl", "referenceLocator": f"pkg:deb/debian/{name}@{each}?arch=amd64"}
                ],
            }
            for name, each in versions.items()
        ],
    }


def cyclonedx(**versions):
    listed = [
        {"type": "library", "name": name, "version": each, "purl": f"pkg:deb/debian/{name}@{each}"}
        for name, each in versions.items()
    ]
    return {"bomFormat": "CycloneDX", "components": listed}


def trivy(findings, finished="2024-01-03T00:00:00Z"):
    listed = [
        {"VulnerabilityID": name, "Severity": each, "PkgName": "openssl"} for name, each in findings.items()
    ]
    result = {"SchemaVersion": 2, "Results": [{"Vulnerabilities": listed}]}
    return {"scanner": {"uri": "trivy", "result": result}, "metadata": {"scanFinishedOn": finished}}


def attest(signer, folder, image, kind, predicate, *, old_layout=False, **env):
    """Runs the real `cosign attest`, with no log."""
    (folder / "predicate.json").write_text(json.dumps(predicate))
    signer.cosign(
        "attest",
        *("--yes", "--use-signing-config=false", "--tlog-upload=false", f"--key={signer.private_key}"),
        f"--new-bundle-format={str(not old_layout).lower()}",
        *(f"--predicate={folder}/predicate.json", f"--type={kind}"),
        f"{image.repository}@{image.digest}",
        **env,
    )
