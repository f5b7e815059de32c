"""The `updater verify` command, which checks one image's signature or attestation."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from updater.cli.lines import echo
from updater.cli.options import as_config_error, option
from updater.model.errors import CheckError, UpdaterError
from updater.model.image import ImageRef
from updater.model.time import parse_duration

if TYPE_CHECKING:
    from updater.trust.attestation import Attestation
    from updater.trust.validator import Validator


def verify(
    image: Annotated[str, typer.Argument(metavar="IMAGE", help="By tag, by digest, or by both.")],
    key: Annotated[Path | None, option("--key FILE", "A cosign public key.")] = None,
    issuer: Annotated[str | None, option("--issuer URL", "The OIDC issuer of a keyless signature.")] = None,
    identity: Annotated[
        str | None, option("--identity TEXT", "The exact identity of a keyless signer.")
    ] = None,
    trusted_root: Annotated[
        Path | None, option("--trusted-root FILE", "A Sigstore trusted root, in place of the public one.")
    ] = None,
    attestation: Annotated[
        str | None,
        option(
            "--attestation TYPE",
            "Require an attestation, not a signature: a predicate's URI, or a cosign name such as vuln.",
        ),
    ] = None,
    match: Annotated[
        list[str] | None, option("--match PATH=GLOB", "A field that the attestation must have. Repeatable.")
    ] = None,
    max_age: Annotated[
        str | None, option("--max-age DURATION", "How old the attestation may be, such as 7d.")
    ] = None,
    plain_http: Annotated[bool, option("--plain-http", "The registry has no TLS.")] = False,
) -> None:
    """Verify one image, and print its pinned reference."""
    import asyncio

    from updater.cli.terminal import progress

    with as_config_error():
        reference = ImageRef.parse(image)
        required = _attestation(attestation, match or [], max_age)
        validator = _validator(key, issuer, identity, trusted_root, required)
    with progress(f"Verifying {reference}"):
        pinned, signer = asyncio.run(_verify(reference, validator, plain_http))
    echo(f"Verified by {signer}.", err=True)
    typer.echo(str(pinned))


def _attestation(name: str | None, matches: list[str], max_age: str | None) -> "Attestation | None":
    from updater.trust.attestation import Attestation, check_path, predicate_type

    if name is None:
        if matches or max_age is not None:
            raise ValueError("--match and --max-age need --attestation")
        return None
    globs: dict[str, str] = {}
    for each in matches:
        path, _, glob = each.partition("=")
        if not glob:
            raise ValueError(f"--match {each}: write PATH=GLOB, such as scanner.uri=pkg:github/*")
        if path in globs:
            raise ValueError(f"--match names {path} twice")
        check_path(path)
        globs[path] = glob
    return Attestation(predicate_type(name), globs, None if max_age is None else parse_duration(max_age))


def _validator(
    key: Path | None,
    issuer: str | None,
    identity: str | None,
    root: Path | None,
    attestation: "Attestation | None",
) -> "Validator":
    if key and root:
        raise ValueError("--trusted-root is for keyless signatures, and has no use beside --key")
    if key and not issuer and not identity:
        from updater.trust.cosign_key import CosignValidator

        try:
            pem = key.read_text("utf-8-sig", "replace")
            return CosignValidator(pem, name=key.name, attestation=attestation)
        except (OSError, ValueError) as error:
            raise ValueError(f"--key {key}: {getattr(error, 'strerror', error)}") from None
    if issuer and identity and not key:
        from updater.trust.keyless import KeylessValidator

        return KeylessValidator(issuer, identity=identity, trusted_root=root, attestation=attestation)
    raise ValueError("give either --key, or --issuer and --identity")


async def _verify(image: ImageRef, validator: "Validator", plain_http: bool) -> tuple[ImageRef, str]:
    from updater.net.cache import SingleFlightCache
    from updater.registry.client import Registry
    from updater.registry.host import HostSettings, RetryBudget, retry_budget

    retry_budget.set(RetryBudget())
    async with Registry({image.host: HostSettings(plain_http)}, SingleFlightCache()) as registry:
        repository = await registry.repository(image)
        digest = image.digest or await repository.resolve(image.tag or "latest")
        if not digest or not await repository.manifest(digest):
            raise CheckError(f"there is no image {image}")
        pinned = replace(image, tag=image.effective_tag, digest=digest)
        verdict = await validator.verify(pinned, registry.for_workload(None))
    if not verdict.trusted:
        raise UpdaterError(f"ImageNotTrusted: {pinned} is not trusted: {verdict.detail}")
    return pinned, verdict.detail
