"""A real registry, and real cosign to sign what is pushed to it."""

import contextlib
import http.client
import json
import secrets
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self

from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.registry.manifest import INDEX_TYPE, VERSION_KEY, hash_of
from updater.sandbox.pod_status import Fault
from updater.sandbox.processes import Child, connect, environment, free_port, run
from updater.sandbox.programs import program

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"


class LocalRegistry:
    def __init__(self, directory: Path, address: str = "127.0.0.1") -> None:
        self.directory = directory
        self.host = f"{address}:{free_port()}"
        self.faults: dict[str, Fault] = {}
        """The failure that the simulated node gives an image's containers, by digest."""
        self.digests: dict[tuple[str, str | None], str] = {}
        """What the simulated node pulls for a repository's path and a tag."""

    def __enter__(self) -> Self:
        command: list[str | Path] = [program("crane"), "registry", "serve", f"--address={self.host}"]
        self._child = Child(command, self.directory / "registry.log", environment(self.directory))
        address, _, port = self.host.partition(":")
        self._child.wait_until_ready(lambda: connect(int(port), address))
        return self

    def __exit__(self, *_: object) -> None:
        self._child.kill()

    def push(  # noqa: PLR0913 - keywords
        self,
        name: str,
        tag: str | None,
        *,
        platforms: Sequence[str] = ("linux/amd64",),
        created: str | None = None,
        version: str | None = None,
        fault: Fault | None = None,
        signer: "Signer | None" = None,
        config: Mapping[str, Any] | None = None,
        layer: bytes = b"",
    ) -> ImageRef:
        """Pushes an image with a new, unique digest. With several platforms it pushes an index."""
        fields = {
            "created": created,
            "config": {"Labels": version and {VERSION_KEY: version}, **(config or {})},
        }
        layers = [self.put_blob(name, layer, "application/vnd.oci.image.layer.v1.tar+gzip")] if layer else []
        entries = [self._put_image(name, each, fields, layers) for each in platforms]
        top = (
            entries[0]
            if len(entries) == 1
            else self.put_manifest(name, None, {"manifests": entries}, INDEX_TYPE)
        )
        image = ImageRef(f"{self.host}/{name}", tag, top["digest"])
        if fault:
            self.faults[top["digest"]] = fault
        if signer:
            signer.sign(image)
        # Last, or a running updater could see the release before its signature.
        if tag:
            self.tag(image, tag)
        return image

    def tag(self, image: ImageRef, tag: str) -> None:
        content = self.request("GET", f"{image.path}/manifests/{image.digest or image.tag}")
        self.digests[image.path, tag] = hash_of(content)
        self.request("PUT", f"{image.path}/manifests/{tag}", content, json.loads(content)["mediaType"])

    def _put_image(
        self, name: str, platform: str, fields: dict[str, Any], layers: list[Any]
    ) -> dict[str, Any]:
        described = dict(zip(("os", "architecture", "variant"), platform.split("/"), strict=False))
        no_layers = {"type": "layers", "diff_ids": []}
        config = described | fields | {"author": secrets.token_hex(8), "rootfs": no_layers}
        blob = self.put_blob(name, json.dumps(config).encode(), "application/vnd.oci.image.config.v1+json")
        return self.put_manifest(name, None, {"config": blob, "layers": layers}) | {"platform": described}

    def put_blob(self, name: str, content: bytes, media_type: str) -> dict[str, Any]:
        self.request("POST", f"{name}/blobs/uploads/?digest={hash_of(content)}", content)
        return {"mediaType": media_type, "digest": hash_of(content), "size": len(content)}

    def put_manifest(
        self, name: str, tag: str | None, fields: Mapping[str, Any], media_type: str = MANIFEST_TYPE
    ) -> dict[str, Any]:
        content = json.dumps({"schemaVersion": 2, "mediaType": media_type, **fields}).encode()
        self.request("PUT", f"{name}/manifests/{tag or hash_of(content)}", content, media_type)
        return {"mediaType": media_type, "digest": hash_of(content), "size": len(content)}

    def request(
        self, method: str, path: str, body: bytes = b"", media_type: str = "application/octet-stream"
    ) -> bytes:
        with contextlib.closing(http.client.HTTPConnection(self.host, timeout=30)) as connection:
            connection.request(method, f"/v2/{path}", body, {"Content-Type": media_type})
            response = connection.getresponse()
            if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                raise CheckError(f"the sandbox's registry answered {method} {path} with {response.status}")
            return response.read()


class Signer:
    """A cosign key pair."""

    def __init__(self, directory: Path, name: str = "cosign") -> None:
        self.private_key, self.public_key = directory / f"{name}.key", directory / f"{name}.pub"
        self._directory = directory
        if not self.private_key.exists():
            self.cosign("generate-key-pair", f"--output-key-prefix={directory / name}")

    def sign(self, image: ImageRef, *flags: str, old_layout: bool = False, **env: str) -> ImageRef:
        offline = ["--yes", "--use-signing-config=false", "--tlog-upload=false"]
        layout = f"--new-bundle-format={str(not old_layout).lower()}"
        pinned = f"{image.repository}@{image.digest}"
        self.cosign("sign", *offline, layout, f"--key={self.private_key}", *flags, pinned, **env)
        return image

    def cosign(self, *arguments: str, **env: str) -> str:
        # An unreachable proxy stops cosign from contacting public Sigstore. Loopback is never proxied.
        offline = environment(self._directory, COSIGN_PASSWORD="", HTTPS_PROXY="127.0.0.1:0", **env)
        return run([program("cosign"), *arguments], offline)
