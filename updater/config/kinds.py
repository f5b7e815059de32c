"""One entry of `kinds`."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from updater.config.values import Block, Name, checked_by, matching, read_with
from updater.kube.kinds.custom import CustomKind
from updater.kube.kinds.expressions import check_expression
from updater.model.kinds import is_custom, kind_name
from updater.model.labels import LabelSelector

_API_VERSION = r"[a-z0-9][-a-z0-9]*(\.[-a-z0-9]+)+/[a-z][a-z0-9]*"


def _field(text: str) -> str:
    """Also takes JSONPath's spelling."""
    path = re.sub(r"\[(\d+)]", r".\1", text).removeprefix("$").removeprefix(".")
    if not re.fullmatch(r"spec(\.[-\w]+){1,20}", path, re.ASCII):
        raise ValueError(f"{text!r} is not a field under spec, such as spec.image or spec.nodes[0].image")
    return path


def _pods(text: str) -> None:
    if "{name}" not in text:
        raise ValueError("needs {name}, or every object of the kind would have the same pods")
    try:
        LabelSelector.parse(text.replace("{name}", "name"))
    except ValueError:
        raise ValueError(f"{text!r} is not a label selector, such as app={{name}}") from None


def _some(images: dict[str, str]) -> dict[str, str]:
    if not images:
        raise ValueError("is empty; give a container's name and its field, such as {app: spec.image}")
    if len(set(images.values())) < len(images):
        raise ValueError("names one field twice")
    return images


Field = Annotated[str, read_with(_field)]
Expression = Annotated[str, checked_by(check_expression)]


class KindBlock(Block):
    """A custom kind: where its images are, which pods are its own, and CEL expressions that read its status."""

    one_of = ("images", "pod_template")

    api_version: Annotated[str, matching(_API_VERSION, "a CRD's group and version, such as example.com/v1")]
    """Such as example.com/v1."""
    kind: Annotated[str, matching(r"[A-Z][A-Za-z0-9]{0,62}", "a kind's name, such as Cache")]
    """Such as Cache. It must be namespaced."""
    plural: Name | None = None
    """Needed if it is irregular."""
    images: Annotated[dict[Name, Field], AfterValidator(_some)] | None = None
    """Each container's image field, such as {app: spec.image}."""
    pod_template: Field | None = None
    """The field that holds a pod template."""
    version: Field | None = None
    """A field that gets the image's tag too."""
    pods: Annotated[str, checked_by(_pods)] | None = None
    """A label selector, in which {name} is the object's. The default is the template's labels."""
    current: Expression
    """True when its rollout is complete."""
    failed: Expression | None = None
    """True when its rollout has failed. It is asked first."""
    paused: Expression | None = None
    """True while its rollout waits on purpose."""
    stateful: bool | None = None
    """true rules out `rollback: auto`, and major versions need approval. false ignores its volumes."""
    runs_jobs: bool = False
    """It owns Jobs, and its first Job on a release decides."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if not is_custom(kind_name(self.api_version, self.kind)):
            raise ValueError(
                f"{self.kind} of {self.api_version} is Kubernetes' or a deployer's own, and can't be declared"
            )
        if self.version and len(self.images or ()) != 1:
            raise ValueError("version needs `images` with exactly one image, whose tag it carries")
        if self.version and self.version in (self.images or {}).values():
            raise ValueError("version names the image's own field")
        return self

    def build(self) -> CustomKind:
        return CustomKind.declared(self.model_dump(by_alias=True))
