"""Where Git sets a custom resource's image, proved with the real Kustomize and Helm."""

import pytest
import yaml

from tests.manifests.repository import DIGEST, NEW, OLD, WEB, Repository, chart, deployment, edited
from tests.support.custom_kinds import CACHE, ROLLOUT, kind_of, manifest, template
from updater.manifests.place import NoPlaceError

POSTGRES, KRUISE, KNATIVE = (
    "Cluster.postgresql.cnpg.io",
    "StatefulSet.apps.kruise.io",
    "Service.serving.knative.dev",
)
VALUES = f"image:\n  repository: {WEB}\n  tag: 1.0.0\n"
FROM_VALUES = "{{ .Values.image.repository }}:{{ .Values.image.tag }}"


def text(declared, **spec):
    return yaml.safe_dump(manifest(declared, "web", spec))


def overlay(**fields):
    return {"kustomization.yaml": yaml.safe_dump({"resources": ["web.yaml"]} | fields)}


async def prove(files, declared, **spec):
    kind = kind_of(declared)
    workload = kind.read(manifest(declared, "web", spec, namespace="shop"))
    paths = ["chart" if "chart/Chart.yaml" in files else "."]
    return await Repository(files, kinds=[kind]).prove(workload, paths, NEW, workload.containers[0].name)


async def changes(files, declared, **spec):
    """The one file that the edit changes, and what it then holds."""
    [(path, content)] = edited(files, (await prove(files, declared, **spec)).place).items()
    return path, [*yaml.safe_load_all(content)][-1]


@pytest.mark.parametrize("more", [{}, overlay()])
@pytest.mark.parametrize("version", [{"version": "v1.0.0"}, {}])
async def test_the_version_changes_with_the_image(more, version):
    _, item = await changes({"web.yaml": text(CACHE, image=OLD, **version)} | more, CACHE, image=OLD)

    assert item["spec"] == {"image": NEW, "version": "1.1.0"}


async def test_a_version_in_another_file_is_refused():
    files = {"web.yaml": text(CACHE, image=WEB, version="1.0.0"), "patch.yaml": text(CACHE, image=OLD)}

    with pytest.raises(
        NoPlaceError, match=r"spec\.version of Cache web must change with its image; set both in patch"
    ):
        await prove(files | overlay(patches=[{"path": "patch.yaml"}]), CACHE, image=OLD)


async def test_an_images_entry_counts_only_where_kustomize_applies_it():
    entry, fields = (
        [{"name": WEB, "newTag": "1.0.0"}],
        {"images": [{"kind": "Cluster", "path": "spec/imageName"}]},
    )
    plain = {"web.yaml": text(POSTGRES, imageName=OLD)} | overlay(images=entry)
    configured = {"web.yaml": text(POSTGRES, imageName=WEB), "fields.yaml": yaml.safe_dump(fields)}
    configured |= overlay(images=entry, configurations=["fields.yaml"])

    assert (await changes(plain, POSTGRES, imageName=OLD))[1]["spec"] == {"imageName": NEW}
    assert (await changes(configured, POSTGRES, imageName=OLD))[1]["images"] == [
        {"name": WEB, "newTag": "1.1.0", "digest": DIGEST}
    ]


async def test_two_kinds_of_one_name_have_their_own_places():
    own = text(KRUISE, template=template("web", OLD))
    files = {"apps.yaml": own.replace("apps.kruise.io/v1beta1", "apps/v1"), "web.yaml": own}

    assert (await changes(files, KRUISE, template=template("web", OLD)))[0] == "web.yaml"


async def test_knatives_container_needs_no_name():
    spec = {"template": {"spec": {"containers": [{"image": OLD}]}}}
    service = "apiVersion: v1\nkind: Service\nmetadata: {name: web}\n---\n"

    _, item = await changes({"web.yaml": service + text(KNATIVE, **spec)} | overlay(), KNATIVE, **spec)

    assert item["spec"]["template"]["spec"]["containers"] == [{"image": NEW}]


async def test_a_rollout_shares_an_entry_with_a_deployment():
    files = {"web.yaml": text(ROLLOUT, template=template("web", WEB)) + "---\n" + deployment(WEB, "worker")}

    proof = await prove(
        files | overlay(images=[{"name": WEB, "newTag": "1.0.0"}]), ROLLOUT, template=template("web", OLD)
    )

    assert ({each.key.kind for each in proof.containers}, proof.others) == ({ROLLOUT, "Deployment"}, [])


def in_chart(declared, **spec):
    return chart(VALUES) | {
        "chart/templates/web.yaml": yaml.safe_dump(manifest(declared, "web", spec), width=200)
    }


@pytest.mark.parametrize(
    ("declared", "spec"),
    [
        (POSTGRES, {"imageName": FROM_VALUES}),
        (CACHE, {"image": FROM_VALUES, "version": "{{ .Values.image.tag }}"}),
    ],
)
async def test_helm_values_set_an_operators_image(declared, spec):
    _, values = await changes(in_chart(declared, **spec), declared, image=OLD, imageName=OLD)

    assert values["image"]["tag"] == "1.1.0"


async def test_a_chart_whose_version_would_stay_behind_is_refused():
    with pytest.raises(NoPlaceError, match=r"version field of Cache\.example\.com web renders as 1\.0\.0"):
        await prove(in_chart(CACHE, image=FROM_VALUES, version="1.0.0"), CACHE, image=OLD)
