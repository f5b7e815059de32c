PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

PROMTOOL ?= promtool
IMAGE ?= kube-image-updater:0.3.0

.PHONY: demo test test-slow test-all test-ui test-node fuzz lint alerts bench image schema reference manifests pins

demo: $(INSTALLED)
	$(BIN)/updater demo

# More workers than cores, since a test mostly waits for the control plane that they share.
PYTEST := $(BIN)/pytest --numprocesses 3 --dist worksteal

test: $(INSTALLED)
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: $(INSTALLED)
	$(PYTEST) -m slow $(ARGS)

test-all: $(INSTALLED)
	$(PYTEST) $(ARGS)

# Needs Chromium and ChromeDriver on the PATH.
test-ui: $(INSTALLED)
	$(BIN)/pytest tests/ui/browser $(ARGS)

# Needs root, and Debian.
test-node: $(INSTALLED)
	$(BIN)/python -m tests.node $(ARGS)

fuzz: $(INSTALLED)
	$(BIN)/python -m tests.fuzz $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

alerts:
	$(PROMTOOL) check rules deploy/chart/files/alerts.yaml

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

# Needs Docker.
image: $(INSTALLED)
	$(BIN)/python deploy/image.py $(IMAGE)

manifests: $(INSTALLED)
	$(BIN)/python deploy/render.py > deploy/install.yaml

schema: $(INSTALLED)
	$(BIN)/python -m updater.config.json_schema > config/schema.json
	$(BIN)/python -m updater.config.crd > deploy/chart/crds/updatepolicies.yaml

reference: $(INSTALLED)
	$(BIN)/python docs/reference.py > docs/reference.md

# Needs uv.
PIN := uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate
pins:
	$(PIN) --all-extras --group dev --output-file requirements/dev.txt
	$(PIN) --extra notify --extra aws --extra gcp --extra azure --constraints requirements/dev.txt --output-file requirements/image.txt

$(INSTALLED): pyproject.toml requirements/dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --require-hashes --requirement requirements/dev.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
