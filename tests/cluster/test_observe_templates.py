"""Each template gives what the real `oc` gives, or fails where it does."""

import json
import subprocess

import pytest

from tests.observe.support import WIDGETS, define
from updater.observe.templates.formats import read_template
from updater.observe.templates.values import ExecutionError, MalformedError, from_bytes
from updater.sandbox.processes import environment
from updater.sandbox.programs import program

SPEC = {
    "text": 'a <b> & "é"\n',
    "count": 3,
    "big": 12345678901,
    "ratio": 1.5,
    "tiny": 0.00001234,
    "large": 12345678.5,
    "floats": [0.00001234, -1.5e-7, 1.5e20, 1e22, 100000.5, "1e-05"],
    "on": True,
    "off": False,
    "null": None,
    "none": [],
    "mixed": [1, None, "a", {"k": [2]}],
    "secret": "aHVudGVyMg==",
    "labels": {"app.kubernetes.io/name": "web", "tier": "front"},
    "one": {"only": "child"},
    "ports": [
        {"name": "http", "port": 80, "open": True, "hosts": ["a", "b"]},
        {"name": "https", "port": 443, "open": False, "hosts": [], "tls": {"key": "k"}},
        {"name": "x) y", "port": 9000, "open": True, "hosts": ["c"]},
    ],
}

JSONPATH = r"""
{.kind}/{ .metadata.name } plain } {$.apiVersion}{@.spec.count}
{.spec.text}|{.spec.big} {.spec.ratio} {.spec.tiny} {.spec.large} {.spec.on} {.spec.null}
{.spec.labels} {.spec.mixed} {.spec.none} {.spec.mixed[*]} {.spec.one.*} {.spec.floats} {.spec.floats[*]}
{.spec.labels.app\.kubernetes\.io/name} {.spec['labels']['app\.kubernetes\.io/name']}
{.spec.labels['app.kubernetes.io/name']}|{.nope.deeper}|{.nope[0]}|{.spec.null.x}|{.spec.count.x}|{.}
{.spec.ports[0].name} {.spec.ports[-1].port} {.spec.ports[-2].port} {.spec.ports[*].name}
{.spec.ports[1:].port}|{.spec.ports[:2].port}|{.spec.ports[::2].port}|{.spec.ports[-2:].port}|{.spec.ports[0:0]}
{.spec.ports[0,2].port} {.spec.ports[*]['name','port']} {.spec.ports[*].hosts[*]} {.spec.ports.*.port}
{.spec.ports[?(@.name=="https")].port} {.spec.ports[?(@.name != 'http')].port} {.spec.ports[?(@.name=="x) y")].port}
{.spec.ports[?(@.port>80)].name}|{.spec.ports[?(@.port<=443)].name}|{.spec.ports[?(@.open==true)].port}
{.spec.ports[?(@.tls)].name} {.spec.ports[?(@.tls.key=="k")].port} {.spec.ports[?(@.name<"httpa")].port}
{.spec.ports..key} {.spec..only} {.spec.ports..hosts[*]}
{range .spec.ports[*]}{.name}{"\t"}{range .hosts[*]}[{@}]{end}{'\n'}{end}done
{range .spec.none[*]}never{end}{range .nope[*]}{.x}{end}after{"}"}{"\u00e9\x41"}{1}{true}
{.spec.ports[3]}
{.spec.none[0]}
{.spec.ports[1:9]}
{.spec.count[0]}
{.spec.labels[*]}
{.spec.labels[?(@.a=="b")]}
{.spec.ports[?(@.port=="80")]}
{.spec.ports[?(@.port>1.5)]}
{.spec.ports[?(@.hosts[*]=="a")]}
{.spec.ports[?(@.name="http")]}
{.spec.labels["tier"]}
{.spec.count
{spec.count}
{end}
"""

GO = r"""
{{.kind}}/{{ .metadata.name }} } {{$.apiVersion}} {{.spec.text}}
{{.spec.big}} {{.spec.ratio}} {{.spec.tiny}} {{.spec.large}} {{.spec.on}} {{.spec.null}} {{.nope}} {{.nope.deeper}}
{{.spec.labels}} {{.spec.mixed}} {{.spec.none}} {{.spec.ports}}
{{index .spec.labels "app.kubernetes.io/name"}} {{index .spec.labels "no"}} {{(index .spec.ports 1).tls.key}}
a  {{- /* gone }} */ -}}  b {{- 3 -}} c {{-3}} {{1.0}} {{0x10}} {{'a'}} {{`r\n`}} {{"}}\t"}} {{1e3}} {{true}}
{{if .spec.off}}a{{else if .spec.none}}b{{else if .spec.count}}c{{else}}d{{end}}{{if .nope}}e{{end}}
{{with .spec.one}}{{.only}}{{$.kind}}{{end}}{{with .nope}}a{{else with $x := .spec.count}}{{.}}{{$x}}{{end}}
{{range $i, $p := .spec.ports}}{{if $i}},{{end}}{{$p.name}}={{.port}}{{end}}{{range .nope}}a{{else}}b{{end}}
{{range $k, $v := .spec.labels}}{{$k}}:{{$v}};{{end}}{{range $v := .spec.mixed}}{{$v}};{{end}}{{range 3}}{{.}}{{end}}
{{range .spec.ports}}{{if eq .port 80}}{{continue}}{{end}}{{.port}}{{break}}{{end}}
{{$n := "a"}}{{range .spec.ports}}{{$n = .name}}{{end}}{{$n}}{{if true}}{{$n := 1}}{{$n}}{{end}}{{$n}}
{{and 1 0 2}} {{or 0 "" "x"}} {{not .nope}} {{and .nope (index .nope 1)}} {{or .nope "default"}} {{1 | and 2}}
{{eq .spec.count 1 3}} {{ne .kind "Widget"}} {{lt 1 2}} {{ge "a" "b"}} {{eq .nope "a"}} {{gt .spec.ratio 1.0}}
{{len .spec.text}} {{len .spec.ports}} {{.spec.labels | len}} {{slice .kind 1 3}} {{slice .spec.mixed 2}}
{{print 1 2 "a" 3 .nope true}} {{println "a" 1}} {{index .kind 0}} {{.kind | printf "%s-%s" "x" | len}}
{{printf "%s %d %v %q %t %5s|%-5d|%03d %.2f %x %x %%" .kind 1 .spec.mixed .spec.text true "a" 2 3 .spec.ratio 255 "hi"}}
{{printf "%s %d %s %T %s %.2s %e" .spec.count .kind .nope .spec.labels .spec.mixed .kind 1.5}}{{printf "%s"}}
{{printf "a" .kind}} {{printf "%q" .spec.labels}} {{printf "%v" .nope}}
{{.spec.secret | base64decode}} {{exists . "spec" "count"}} {{exists . "spec" "no"}} {{exists .spec.ports 7}}
{{html .spec.text}} {{urlquery .spec.text "~/"}} {{html .nope}} {{exists .spec "null"}}
{{.spec.null.x}}
{{.spec.count.x}}
{{index .nope "a"}}
{{index .spec.ports 3}}
{{len .nope}}
{{eq .spec.count "3"}}
{{lt .spec.count 3.5}}
{{range .kind}}{{end}}
{{.kind | base64decode}}
{{.kind | upper}}
{{.spec.labels.app-name}}
{{$x}}
{{if .kind}}
{{.kind
"""

CASES = [
    *(("jsonpath", each, False) for each in JSONPATH.strip().split("\n")),
    *(("go-template", each, False) for each in GO.strip().split("\n")),
    ("jsonpath-as-json", "{.spec.ports[*].hosts} {.nope}{.spec.text}", False),
    ("jsonpath", "{.spec.ports[*].tls.key}{.spec.ports[?(@.tls)].port}", True),
    ("jsonpath", "{.spec.nope}", True),
    ("go-template", '{{.spec.null}}{{index .spec "nope"}}', True),
    ("go-template", "{{.spec.nope}}", True),
]


@pytest.fixture(scope="module")
def widget(box):
    define(box.cluster, WIDGETS, "wg")
    body = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": SPEC}
    yield json.loads(box.cluster.kubectl("create", "-f", "-", "-o", "json", stdin=json.dumps(body)))
    box.cluster.kubectl("delete", "widget", "w")


@pytest.mark.parametrize(("output", "text", "strict"), CASES)
def test_a_template_reads_as_in_oc(box, widget, output, text, strict):
    flags = ["--once", "-q", "--listen-addr=", "-o", output, f"--allow-missing-template-keys={not strict}"]
    oc = subprocess.run(
        [program("oc"), "observe", "wg", *flags, "--template", text, "--", "printf", r"%.0s%.0s%s$\n"],
        env=environment(box.directory, KUBECONFIG=str(box.cluster.kubeconfig)),
        capture_output=True,
        check=False,
    )
    try:
        ours = read_template(output, text, strict=strict)(widget)
    except (MalformedError, ExecutionError):
        ours = None

    assert ours == (None if oc.returncode else from_bytes(oc.stdout).rpartition("$")[0]), oc.stderr
