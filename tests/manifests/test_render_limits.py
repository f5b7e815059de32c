"""A render reads only the checkout, reaches nothing, has no credentials, and ends within its limits."""

import io
import json
import tarfile

import pytest
import yaml
from aiohttp import web

from tests.manifests.objects import ARGO, OVERLAY, VALUES, application
from tests.manifests.repository import WEB, Link, Repository, chart, edited
from tests.support.proxy import proxy
from updater.manifests.place import NoPlaceError
from updater.manifests.render import programs
from updater.net.cache import SingleFlightCache
from updater.registry.client import Registry
from updater.registry.host import HostSettings
from updater.registry.manifest import hash_of

ENTRY = f"images: [{{name: {WEB}, newTag: 1.0.0}}]\n"
PASSWORD = "correct-horse-battery"


async def why_not_rendered(files, path):
    return (await Repository(files).prove(paths=[path])).not_rendered


def builtin(kind, **fields):
    return json.dumps({"apiVersion": "builtin", "kind": kind, "metadata": {"name": "a"}} | fields)


@pytest.mark.parametrize(
    "lines",
    [
        "components: [{outside}]",
        "Components: ['{up}']",
        "configMapGenerator: [{{name: a, files: ['key={outside}/file']}}]",
        "secretGenerator: [{{name: a, envs: ['{up}/file']}}]",
        "configMapGenerator: [{{name: a, files: [link/file]}}]",
        "components: ['{url}/base']",
        "crds: ['{url}/crd.json']",
        "openapi: {{path: '{outside}/file'}}",
        "generators: [outside.yaml]",
        "generators: [plugin.yaml]",
        "helmCharts: [{{name: a, repo: '{url}'}}]",
    ],
)
async def test_a_kustomization_that_names_anything_else_is_not_run(tmp_path, lines):
    (tmp_path / "file").write_text("A=b\n")
    (tmp_path / "kustomization.yaml").write_text("kind: Component\n")

    async def answer(request):
        return web.Response(text="")

    async with proxy("", answer) as server:
        lines = lines.format(outside=tmp_path, up="../" * 20 + str(tmp_path), url=server.url)
        files = OVERLAY | {
            "prod/kustomization.yaml": f"resources: [../base]\n{ENTRY}{lines}\n",
            "prod/link": Link(str(tmp_path)),
            "prod/outside.yaml": builtin("ConfigMapGenerator", files=[f"{tmp_path}/file"]),
            "prod/plugin.yaml": "apiVersion: example.com/v1\nkind: Plugin\nmetadata: {name: a}\n",
        }
        why = await why_not_rendered(files, "prod")

    assert why.endswith(("outside the repository", "is remote", "needs a plugin", "has Helm charts"))
    assert not server.seen


async def test_a_link_is_followed_only_within_the_repository(tmp_path):
    files = chart(VALUES) | {
        "common/helpers.tpl": "",
        "chart/templates/_helpers.tpl": Link("../../common/helpers.tpl"),
    }
    assert await why_not_rendered(files, "chart") == ""
    files["chart/templates/_helpers.tpl"] = Link("../../../" + str(tmp_path))
    assert (
        await why_not_rendered(files, "chart") == "chart/templates/_helpers.tpl leads outside the repository"
    )


async def test_a_program_gets_nothing_of_our_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", PASSWORD)
    (tmp_path / "run").mkdir()
    variables = dict(
        each.split("=", 1) for each in (await programs.run_program(["env"], tmp_path / "run")).splitlines()
    )
    assert variables.keys() - {"PWD", "OLDPWD", "SHLVL", "_"} == {
        "PATH",
        "HOME",
        "TMPDIR",
        "KUBECONFIG",
        "GOMAXPROCS",
        "GOGC",
        "GOMEMLIMIT",
    }
    assert all(variables[each].startswith(str(tmp_path / "run")) for each in ("PATH", "HOME", "KUBECONFIG"))


async def test_a_schema_fetches_nothing():
    async def answer(request):
        return web.json_response({})

    async with proxy("", answer) as server:
        schema = {"chart/values.schema.json": json.dumps({"$ref": f"{server.url}/schema.json"})}
        files = chart(VALUES) | schema | {"chart/templates/files.yaml": "# {{ .Files.Get `none` }}"}
        assert (await why_not_rendered(files, "chart"), server.seen) == ("", [])


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ('{{ range until 99999 }}{{ repeat 99999 "x" }}{{ end }}', "helm needed more than 384 MiB"),
        ('a: {{ repeat 17000000 "x" }}', "helm wrote more than 16 MiB"),
        ("{{ range until 99999 }}{{ range until 99999 }}{{ end }}{{ end }}", "helm took more than 1 seconds"),
    ],
)
async def test_limits(monkeypatch, template, message):
    monkeypatch.setattr(programs, "SECONDS", 1 if "seconds" in message else 60)
    assert await why_not_rendered(chart(VALUES) | {"chart/templates/more.yaml": template}, "chart") == message


@pytest.mark.parametrize(
    ("files", "path"),
    [
        *(
            (chart(f"{VALUES}password: {PASSWORD}\n") | {"chart/templates/more.yaml": each}, "chart")
            for each in (
                '{{ fail (print "bad " .Values.password) }}',
                "{{ .Values.password | b64enc | fail }}",
                "{{ .Values.password }}",
            )
        ),
        *(
            (
                OVERLAY
                | {"prod/kustomization.yaml": f"resources: [../base]\n{ENTRY}{lines}", "prod/s": text},
                "prod",
            )
            for lines, text in [
                ("patches: [{path: s}]", f"apiVersion: v1\nkind: Secret\nstringData: {{a: {PASSWORD}}}\n"),
                (f"secretGenerator: [{{name: a, literals: [{PASSWORD}]}}]", ""),
                (f"secretGenerator: [{{name: a, envs: [s], literals: [a={PASSWORD}]}}]", f"a={PASSWORD}2\n"),
            ]
        ),
    ],
)
async def test_an_error_quotes_no_secret(files, path):
    try:
        message = await why_not_rendered(files, path)
    except NoPlaceError as error:
        message = str(error)
    assert " failed: " in message
    assert not any(each in message for each in (PASSWORD[:7], "Y29ycmVjdC"))


def archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for path, text in files.items():
            info = tarfile.TarInfo(path.replace("chart/", "web/", 1))
            info.size = len(text.encode())
            tar.addfile(info, io.BytesIO(text.encode()))
    return buffer.getvalue()


@pytest.mark.parametrize("is_dependency", [False, True])
async def test_only_the_releases_chart_is_fetched_and_its_defaults_name_the_key(is_dependency):
    remote = chart(
        f"server:\n  image: {{repository: {WEB}, tag: 1.0.0}}\n",
        "{{ with .Values.server.image }}{{ .repository }}:{{ .tag }}{{ end }}",
    )

    content = archive(remote)

    async def serve(request):
        assert "Authorization" not in request.headers
        entry = {
            "apiVersion": "v2",
            "name": "web",
            "version": "0.1.0",
            "urls": ["web-0.1.0.tgz"],
            "digest": hash_of(content),
        }
        index = {"apiVersion": "v1", "entries": {"web": [entry]}}
        return web.json_response(index) if request.path == "/index.yaml" else web.Response(body=content)

    async with (
        proxy("", serve) as server,
        Registry({server.host: HostSettings(plain_http=True)}, SingleFlightCache()) as client,
    ):
        files = {"chart/values.yaml": "a: b\n"}
        if is_dependency:
            needs = {"name": "web", "version": "0.1.0", "repository": server.url}
            files["chart/Chart.yaml"] = json.dumps(
                {"apiVersion": "v2", "name": "shop", "version": "1.0.0", "dependencies": [needs]}
            )
            live = application({"path": "chart"})
        else:
            helm = {"valueFiles": ["$values/chart/values.yaml"]}
            live = application(
                {"repoURL": server.url, "chart": "web", "targetRevision": "0.1.0", "helm": helm},
                {"ref": "values"},
            )
        proof = await Repository(files, live, open_chart=client.public_chart).prove(ARGO)

    tag = {"server": {"image": {"tag": "1.1.0"}}}
    assert yaml.safe_load(edited(files, proof.place)["chart/values.yaml"]) == {"a": "b"} | (
        {"web": tag} if is_dependency else tag
    )
    assert (proof.not_rendered, len(server.seen)) == ("", 2)


async def test_an_error_quotes_no_parameter_and_gives_kustomizes_cause():
    live = application(
        {"path": "chart", "helm": {"parameters": [{"name": "key", "value": "c2VjcmV0cGFzcw=="}]}}
    )
    files = chart(VALUES) | {"chart/templates/more.yaml": "{{ fail .Values.key }}"}
    assert (await Repository(files, live).prove(ARGO)).not_rendered.endswith("): …")
    files = OVERLAY | {"prod/kustomization.yaml": f"resources: [../base]\n{ENTRY}nonsense: 1\n"}
    assert 'unknown field "nonsense"' in await why_not_rendered(files, "prod")
