PYTHON ?= python3
CLUSTER ?= default
WORKERS ?= 2
IMAGE = muster:$(shell sed -n 's/^appVersion: //p' config/chart/Chart.yaml)
BUILDER = $(shell docker info >/dev/null 2>&1 && echo docker || command -v buildah)
BASE =
BIN := .venv/bin
VENV := .venv/.installed

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help venv test lint unit e2e e2e-kind compat chaos versus soak generate lock demo up down bench bench-scale bench-solver bench-devices
.PHONY: image e2e-image

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile

demo: venv ## Start a local cluster, place a mixed load in it, and stop
	@$(BIN)/python -m e2e.demo

up: venv ## Leave a local cluster running, with the demo's nodes and queues
	@$(BIN)/python -m e2e.cluster up $(CLUSTER) $(if $(BARE),--bare)

down: venv ## Stop it
	@$(BIN)/python -m e2e.cluster down $(CLUSTER)

test: lint ## Everything that CI checks
	$(BIN)/python -m e2e.cluster fetch
	$(BIN)/pytest e2e tests --numprocesses $(WORKERS) --dist loadfile $(ARGS)

lint: venv ## Lint, format, types, import layers and generated files
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m e2e.generate --check

unit: venv ## The tests that need no cluster
	$(BIN)/pytest tests $(ARGS)

e2e: venv ## The end-to-end tests, on the local cluster
	$(BIN)/pytest e2e $(ARGS)

e2e-kind: venv ## The end-to-end tests, on kind (needs kind and Docker)
	MUSTER_E2E_KIND=1 $(BIN)/pytest e2e --ignore e2e/test_lifetime.py $(ARGS)

image: ## Build the image IMAGE with Docker, or else with buildah
	$(or $(BUILDER),$(error make image needs Docker with a running daemon, or buildah)) build \
		--tag $(IMAGE) $(if $(BASE),--build-arg BASE=$(BASE)) $(ARGS) .

e2e-image: venv ## Run Muster from its image on the local cluster (needs root, buildah and runc)
	MUSTER_E2E_IMAGE=1 BASE=$(BASE) $(BIN)/pytest e2e/test_image.py -rsfE $(ARGS)

COMPAT := steering parking stalled contract placement tas leave_tas groups room uninstall
compat: venv ## The slow end-to-end tests, and the main ones on other versions: KUEUE_VERSION and KUBERNETES_VERSION
	KUBERNETES_VERSION= KUEUE_VERSION=$(or $(KUEUE_VERSION),v0.17.8) $(BIN)/pytest $(COMPAT:%=e2e/test_%.py) -m '' $(ARGS)
	KUBERNETES_VERSION=$(or $(KUBERNETES_VERSION),v1.37.3) KUEUE_VERSION= \
		$(BIN)/pytest $(COMPAT:%=e2e/test_%.py) e2e/test_newer_kubernetes.py -m '' $(ARGS)
	KUBERNETES_VERSION= KUEUE_VERSION= $(BIN)/pytest e2e -m compat $(ARGS)

chaos: venv ## Run 525 gangs on a local cluster that keeps failing, and check its history
	$(BIN)/python -m e2e.chaos $(ARGS)

versus: venv ## Play 200 seeded scenarios under Kueue TAS and under Muster, and compare each job
	@$(BIN)/python -m e2e.versus $(ARGS)

soak: venv ## Run the core against models of a failing cluster, for a range of seeds
	@$(BIN)/python -m tests.simulation $(ARGS)

bench: venv ## Run plain Kueue, Kueue TAS, Volcano, KAI and Muster through the same jobs
	$(BIN)/python -m e2e.bench.peers $(ARGS)

bench-scale: venv ## Feed the controller 5,000 nodes and 150,000 pods
	$(BIN)/python -m e2e.bench.scale $(ARGS)

bench-solver: venv ## Time the solver; without ARGS, also on tight fits, victims, holds, moves and a backlog
	$(BIN)/python -m e2e.bench.solver $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m e2e.bench.tight)
	$(if $(ARGS),,$(BIN)/python -m e2e.bench.preemption)
	$(if $(ARGS),,$(BIN)/python -m e2e.bench.victims)
	$(if $(ARGS),,$(BIN)/python -m e2e.bench.moves)
	$(if $(ARGS),,$(BIN)/python -m e2e.bench.crowded)

bench-devices: venv ## Time a gang and measure memory on 5,000 nodes, with DRA and with counted GPUs
	$(BIN)/python -m e2e.bench.devices $(ARGS)

generate: venv ## Write crds/, config/install.yaml and the reference pages from their sources
	$(BIN)/python -m e2e.generate

lock: ## Write requirements.lock from pyproject.toml (needs uv)
	@command -v uv >/dev/null || { echo "error: make lock needs uv (pip install uv)" >&2; exit 1; }
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml -o requirements.lock $(ARGS)

venv: $(VENV) ## Make .venv from requirements.lock

$(VENV): requirements.lock pyproject.toml
	@test -x $(BIN)/pip || { \
		$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
			echo "error: Muster needs Python 3.11 or newer, and $(PYTHON) is $$($(PYTHON) -V 2>/dev/null || echo missing)." \
				"Name another with: make PYTHON=python3.12 $(MAKECMDGOALS)" >&2; exit 1; }; \
		$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null || { \
			echo "error: $(PYTHON) cannot make virtual environments." \
				"On Debian and Ubuntu, install the package python3-venv." >&2; exit 1; }; \
		echo "==> Making .venv" >&2; \
		$(PYTHON) -m venv .venv; }
	@echo "==> Installing the locked Python packages" >&2
	@$(BIN)/pip install $(if $(wildcard $@),--quiet) --disable-pip-version-check --requirement requirements.lock
	@$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --editable .
	@touch $@
