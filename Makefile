PYTHON ?= $(shell command -v python3.11 || echo python3)
PROMTOOL ?= promtool
# Each worker runs its own control plane.
PARALLEL ?= -n 2 --dist worksteal
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: bench manifests demo test test-all test-alerts test-browser test-faults test-install test-node test-slow lint protos

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/dra demo

test: $(INSTALLED)
	$(BIN)/pytest $(PARALLEL) --kubernetes 1.30,1.34 -m "not slow"

test-slow: $(INSTALLED)
	$(BIN)/pytest $(PARALLEL) --kubernetes 1.30,1.34 -m slow

test-all: $(INSTALLED)
	DRA_DIFFERENTIAL_CASES=1000 $(BIN)/pytest $(PARALLEL) --kubernetes all

test-alerts:
	$(PROMTOOL) check rules manifests/alerts.yaml
	$(PROMTOOL) test rules tests/telemetry/alert_cases.yaml

test-browser: $(INSTALLED)
	.ci/chromium
	$(BIN)/pip install --quiet --editable '.[browser]'
	$(BIN)/pytest tests/browser

test-faults: $(INSTALLED)
	$(BIN)/python -m tests.faults
	$(BIN)/python -m tests.faults --own

test-node: $(INSTALLED)
	$(BIN)/python -m tests.kubelet

test-install: $(INSTALLED)
	$(BIN)/python -m tests.kubelet --install --kubernetes 1.34

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(BENCH)

protos: $(INSTALLED)
	set -e; for folder in dra/node/protos dra/devices/cel/protos dra/scheduler/wasm/protos; do \
		$(BIN)/python -m grpc_tools.protoc --include_imports --proto_path=$$folder \
			--descriptor_set_out=$$folder/compiled.binpb $$folder/*.proto; \
	done

manifests: $(INSTALLED)
	$(BIN)/python -m tests.deploy.chart

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
