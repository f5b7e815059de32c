import gzip
import io
import json
import tracemalloc

import pytest
import yaml

from updater.registry.chart_index import Index, parse_index

DIGEST = "ab" * 32
CLEAN = f"""\
apiVersion: v1
entries:
  web:
  - name: web
    version: 1.2.0+build.7
    digest: {DIGEST}
    deprecated: true
    kubeVersion: ">=1.20"
    urls: [web.tgz, mirror.tgz]
  - {{name: web, version: 1.10.0, urls: [old.tgz]}}
  - {{name: web, version: latest, urls: [latest.tgz]}}
  - {{name: web, version: 1.3.0}}
generated: today
"""


def entries(content, chart="web"):
    found = Index(parse_index(io.BytesIO(content)), b"", {}).entries(chart)
    return {tag: tuple(each) for tag, each in found.items()}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"---\n# A comment.\n{CLEAN}...\n".encode(),
        json.dumps(yaml.safe_load(CLEAN)).encode(),
    ],
)
def test_an_index_reads_the_same_however_it_was_saved(content):
    assert entries(content) == {
        "1.2.0_build.7": ("web.tgz", f"sha256:{DIGEST}", True, ">=1.20"),
        "1.10.0": ("old.tgz", "", False, ""),
    }


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "no `entries`"),
        (b"[]", "no `entries`"),
        (CLEAN.encode().partition(b"mirror")[0], "not valid YAML"),
        (b"entries: {a: [" + b"[" * 100 + b"]" * 100 + b"]}", "too deeply nested"),
        (b"entries: {a: [" + b"{}," * 250_001 + b"]}", "limit of 250,000 versions"),
    ],
    ids=range(5),
)
def test_a_broken_index_is_refused_with_the_cause(content, words):
    with pytest.raises(ValueError, match=words):
        entries(content)


def test_a_large_index_is_never_in_memory_as_a_whole():
    entry = "  - version: 1.{}.0\n    urls: [a.tgz]\n    description: " + "words " * 4000 + "\n"
    text = "entries:\n" + "".join(
        f"  chart-{n}:\n" + "".join(map(entry.format, range(100))) for n in range(22)
    )
    stream = gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(text.encode(), 1)))
    assert len(text) > 50e6

    tracemalloc.start()
    index = Index(parse_index(stream), b"", {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert (len(index.entries("chart-21")), peak < 2e6) == (100, True)
