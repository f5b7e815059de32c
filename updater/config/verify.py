"""The config schema of a policy's `verify`."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, cast

from pydantic import AfterValidator, PlainValidator, ValidationInfo, model_validator

from updater.config.values import (
    Block,
    File,
    OneOrMore,
    Period,
    Regexp,
    RepositoryName,
    Text,
    checked_by,
    files_in,
)
from updater.trust.attestation import Attestation, check_path, predicate_type
from updater.trust.cosign_key import CosignValidator, read_key
from updater.trust.validator import AllValidator, UnsignedValidator, Validator


class KeyFile(NamedTuple):
    name: str
    pem: str


def _key_file(name: object, info: ValidationInfo) -> KeyFile:
    if not isinstance(name, str):
        raise ValueError("needs a file's name")  # noqa: TRY004 - pydantic reports ValueError
    pem = files_in(info).read(name)
    read_key(pem)
    return KeyFile(Path(name).name, pem)


def _trusted_root(path: str) -> str:
    from updater.trust.roots import FileRoot  # noqa: PLC0415 - sigstore costs 10 MiB, so only if it is needed

    FileRoot(path)
    return path


def _dotted_paths(match: dict[str, str]) -> dict[str, str]:
    for path in match:
        check_path(path)
    return match


class AttestationBlock(Block):
    """Accept a signed in-toto statement of this type, and no plain signature."""

    type: Annotated[str, checked_by(predicate_type)]
    """The predicate type's URI, or a name that `cosign attest --type` takes."""
    match: Annotated[dict[str, Text], AfterValidator(_dotted_paths)] = {}
    """Dotted paths in the predicate, each with a glob for its value."""
    max_age: Period | None = None
    """How old it may be, by its earliest signed time."""

    def build(self) -> Attestation:
        return Attestation(predicate_type(self.type), self.match, self.max_age)


class Signed(Block):
    annotations: dict[str, str] = {}
    """Annotations that the signature must have. {tag} is the candidate's tag."""
    signature_repository: RepositoryName | None = None
    """Where the signatures are, as in COSIGN_REPOSITORY."""
    attestation: AttestationBlock | None = None


class Cosign(Signed):
    """A signature made with this key."""

    one_of: ClassVar = ("key", "key_file")

    key: Annotated[str, checked_by(read_key)] | None = None
    """The public key, as PEM text."""
    key_file: Annotated[KeyFile, PlainValidator(_key_file, str)] | None = None
    """A file that holds it."""

    def build(self) -> Validator:
        name, pem = self.key_file or ("", self.key or "")
        return CosignValidator(
            pem,
            name=name,
            annotations=self.annotations,
            signature_repository=self.signature_repository,
            attestation=self.attestation.build() if self.attestation else None,
        )


class Keyless(Signed):
    """A Sigstore signature by this identity."""

    one_of: ClassVar = ("identity", "identity_regexp")

    issuer: Text
    """The OIDC issuer's URL."""
    identity: Text | None = None
    """The signer's exact URI or email address."""
    identity_regexp: Regexp | None = None
    """A regular expression for the whole identity."""
    trusted_root: Annotated[File, AfterValidator(_trusted_root)] | None = None
    """A Sigstore trusted root, as a JSON file. The default is public Sigstore's."""

    def build(self) -> Validator:
        from updater.trust.keyless import KeylessValidator  # noqa: PLC0415 - as above

        return KeylessValidator(
            self.issuer,
            identity=self.identity,
            identity_regexp=self.identity_regexp,
            trusted_root=self.trusted_root,
            annotations=self.annotations,
            signature_repository=self.signature_repository,
            attestation=self.attestation.build() if self.attestation else None,
        )


class Unsigned(Block):
    """Pin the digest, and check no signature. It must stand alone."""


class SignerChoice(Block):
    """An entry of `all`."""

    one_of: ClassVar = ("cosign", "keyless")

    cosign: Cosign | None = None
    keyless: Keyless | None = None

    @model_validator(mode="before")
    @classmethod
    def _only_signers(cls, data: Any) -> Any:
        keys = data if isinstance(data, dict) else [data]
        if "unsigned" in keys:
            raise ValueError("unsigned checks nothing, so it has no place in all; remove it")
        if "all" in keys:
            raise ValueError("all can't be nested; move these validators into the outer list")
        return data

    def build(self) -> Validator:
        return cast("Cosign | Keyless", self.cosign or self.keyless).build()


class ValidatorChoice(Block):
    """Whose signature an image needs."""

    one_of: ClassVar = ("cosign", "keyless", "unsigned", "all")

    cosign: Cosign | None = None
    keyless: Keyless | None = None
    unsigned: Unsigned | None = None
    all: OneOrMore[SignerChoice] | None = None
    """Validators that must all accept the image."""

    def build(self) -> Validator:
        if self.unsigned is not None:
            return UnsignedValidator()
        if signer := self.cosign or self.keyless:
            return signer.build()
        return AllValidator([each.build() for each in self.all or ()])
