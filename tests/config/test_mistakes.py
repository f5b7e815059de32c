import pytest

from updater.model.errors import ConfigError

PRIVATE_KEY = r'"-----BEGIN ENCRYPTED SIGSTORE PRIVATE KEY-----\nhunter2\n-----END"'


@pytest.fixture
def refusal(load, tmp_path):
    def refusal(content):
        with pytest.raises(ConfigError) as refused:
            load(content)
        return str(refused.value).replace(f"{tmp_path}/", "")

    return refusal


@pytest.mark.parametrize(
    ("line", "key", "hint"),
    [
        ("min_age: 1h", "min_age", "did you mean 'minAge'?"),
        ("minAge: 24", "minAge", "such as 90s"),
        ("minAge:", "minAge", "is empty"),
        ("interval: 5m", "interval", "it belongs at the top level"),
        ("freezes : []", "freezes", "it belongs at the top level or under maintenance"),
        ("colour: red", "colour", "the keys here are name, mode"),
        ("platforms: [linux/amd46]", "platforms[0]", "such as linux/amd64"),
        ("mode: Notify", "mode", "did you mean 'notify'?"),
        ("name: my shop", "name", "letters, digits"),
        ("baseImage: acme/web:1.0", "baseImage", "without a tag"),
        ("select: {}", "select", "give at least one"),
        ("select: {names: []}", "select.names", "is empty"),
        ("select: {kinds: [Deploymnet]}", "select.kinds[0]", "did you mean 'Deployment'?"),
        ("select: {names: 'web, api'}", "select.names[0]", "write a list"),
        ("select: {tags: ['! latest']}", "select.tags[0]", "can match nothing"),
        ("select: {images: ['nginx:1.25']}", "select.images[0]", "has a tag"),
        ("select: {labels: 'tier: web'}", "select.labels", "such as tier=web"),
        ("source: regsitry", "source", "did you mean 'registry'?"),
        ("source: {registry: {}, digest: {}}", "source", "exactly one"),
        ("source: {allow: minor}", "source.allow", "it belongs under registry"),
        ("source: {registry: {allow: mayor}}", "source.registry.allow", "did you mean 'major'?"),
        ("source: {registry: {range: newest}}", "source.registry.range", '"^1.4"'),
        ("source: {registry: {pattern: '(a'}}", "source.registry.pattern", "missing )"),
        ("source: {registry: {prerelease: maybe}}", "source.registry.prerelease", "true or false"),
        ("source: {registry: {scheme: newest}}", "source.registry", "needs a pattern"),
        (
            "source: {registry: {scheme: newest, pattern: a, allow: major}}",
            "source.registry",
            "takes no allow",
        ),
        ("source: {static: {version: latest}}", "source.static.version", "such as 1.4.2"),
        ("source: {channel: {}}", "source.channel.url", "is required"),
        ("source: {channel: {uri: 'http://127.0.0.1'}}", "source.channel.uri", "did you mean 'url'?"),
        ("critical: {url: 'http://127.0.0.1', caFile: cosign.pub}", "caFile", "no PEM certificate"),
        ("triggers: []", "maintenance.triggers", "is empty"),
        ("triggers: [alway]", "maintenance.triggers[0]", "did you mean 'always'?"),
        ("window: {cron: '0 7-24 * * *', duration: 1h}", "window.cron", "hours 0-23"),
        ("window: {cron: '@daily'}", "window", "cron and duration"),
        ("window: {start: 22:00, end: 25:00}", "window.end", "00:00 to 24:00"),
        ("window: {start: 4:00, end: 04:00}", "window", "for a whole day"),
        ("window: {days: [firday], start: 1:00, end: 2:00}", "window.days[0]", "did you mean 'friday'?"),
        ("window: {days: [0], start: 1:00, end: 2:00}", "window.days[0]", "such as fri"),
        ("window: {start: 1:00, end: 2:00, timezone: Berlin}", "timezone", "did you mean 'Europe/Berlin'?"),
        ("window: {start: 1:00, end: 2:00, timezone: Europe/Berln}", "timezone", "'Europe/Berlin'?"),
        ("schedule: {secret: a, configMap: b}", "schedule", "exactly one"),
        ("unhealthy: {onError: closed}, onError: open", "triggers[0]", "remove one"),
        ("freezes: {from: 2027-01-02, to: 2026-12-20}", "freezes[0]", "ends before it starts"),
        ("freezes: {from: 01/02/2027, to: 2027-03-01}", "freezes[0].from", "such as 2026-12-20"),
        ("verify: [unsigned: {}, cosign: {keyFile: cosign.pub}]", "verify", "remove one"),
        ("verify: [cosign: {keyFile: gone.pub}]", "cosign.keyFile", "can't read gone.pub"),
        ("verify: [unsigned: false]", "verify[0].unsigned", "needs keys"),
        ("verify: [keyless: {issuer: , identity: me}]", "keyless.issuer", "is empty"),
        ("rollout: {maxConcurrent: 0}", "rollout.maxConcurrent", "unlimited"),
        ("rollout: {after: }", "rollout.after", "needs the name of the one policy that goes first"),
        ("rollout: {after: ''}", "rollout.after", "needs the name of the one policy that goes first"),
        ("rollout: {after: [a, b]}", "rollout.after", "needs the name of the one policy that goes first"),
        ("rollout: {after: stagin}", "rollout.after", "there is no policy"),
    ],
)
def test_a_mistake_is_named_once_by_file_line_and_key_with_what_would_be_right(
    refusal, around, line, key, hint
):
    (message,) = refusal(around(line)).splitlines()
    place, path, words = message.split(": ", 2)
    assert place == "c.yaml:3"
    assert path.startswith("policies[0].")
    assert path.endswith(key)
    assert hint in words


@pytest.mark.parametrize(
    ("content", "line", "hint"),
    [
        ("# nothing\n", 1, "the file is empty"),
        ("- version: 1\n", 1, "needs keys"),
        ("policies: []\nversion: 2\n", 2, "reads version 1"),
        ("version: 1\n", 1, "policies: is required"),
        ("version: 1\ninterval: 1m\ninterval: 2m\n", 3, "interval: duplicate key; it is also on line 2"),
        ("version: 1\npolicies: []\ninterval: 500ms\n", 3, "at least 1s"),
        ("version: 1\npolicies: []\nregistries: {host: 'https://a.test'}\n", 3, "no scheme"),
        (
            "version: 1\npolicies: []\nmirrors: {prefix: a.test/*, of: b.test}\n",
            3,
            "no scheme, wildcard or tag",
        ),
        ("version: 1\npolicies: []\nmirrors: {prefix: a.test, of: a.test/b}\n", 3, "is in a mirror too"),
        ("version: 1\n---\nversion: 1\n", 3, "a second document"),
        ("version: 1\npolicies:\n\t- name: a\n", 3, ": this line has a tab, which YAML doesn't allow there"),
        ("version: 1\ninterval:\t1m\n", 2, ": this line has a tab"),
        ("version: 1\ncron: */5 * * * *\n", 2, "put quotes round"),
        ("version: 1\ntags:\n  - !latest\n", 3, '"!latest" in quotes'),
        ("version: 1\nrange: >=1.4 <2\n", 2, "put quotes round a value that starts with >"),
        ("version: 1\nsecret: {name}-state\n", 2, "put quotes round a value with braces"),
        ('version: 1\npattern: "main-(\\d+)"\n', 2, "single quotes"),
        ("version:\xa01\npolicies: []\n", 1, "no-break space"),
        ("```yaml\nversion: 1\n```\n", 1, "Markdown fence"),
        ("version: 1\n# café\npolicies: []\n".encode("cp1252"), 2, "save the file as UTF-8"),
        ("version: 1\npolicies: &a [*a]\n", 1, "an anchor contains itself"),
        pytest.param("[" * 5000, 1, "nested too deeply", id="deep"),
    ],
)
def test_a_broken_file_is_explained(refusal, content, line, hint):
    message = refusal(content)
    assert message.startswith(f"c.yaml:{line}: ")
    assert hint in message


def test_every_mistake_is_listed_in_the_order_of_the_lines(refusal, around):
    message = refusal(around("minAge: soon").replace("registry", "registy") + "interval: 0\n")
    assert [line.split(":")[1] for line in message.splitlines()] == ["3", "6", "9"]


@pytest.mark.parametrize(
    "line",
    [
        "source: {channel: {url: 'ftp://me:hunter2@127.0.0.1'}}",
        "source: {channel: {url: 'http://127.0.0.1/?hunter2', token: hunter2}}",
        "source: {channel: {url: 'http://127.0.0.1', tokenFile: hunter2}}",
        "source: {channel: 'http://127.0.0.1/?hunter2'}",
        "source: {channel: {url: 'http://127.0.0.1/?hunter2}}",
        f"verify: [cosign: {{key: {PRIVATE_KEY}}}]",
        f"verify: [cosign: {{keyFile: {PRIVATE_KEY}}}]",
        f"verify: [cosign: {PRIVATE_KEY}]",
    ],
)
def test_what_may_be_a_secret_is_not_echoed(refusal, around, line):
    assert "hunter2" not in refusal(around(line))
