PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest
TESTS ?= -n auto
BASELINES = $(wildcard baselines/*-cpu.toml src/opvet/backends/*/known.toml) \
	$(if $(shell grep -sm1 avx512f /proc/cpuinfo),,baselines/without-avx512.toml)

.PHONY: setup demo test gpu matrix lint bench installed lowest

setup: .venv/.dev

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt torch==2.13.0 -e ".[torch]"
	$(BIN)/python -m compileall -q src
	touch $@

.venv/.dev: .venv/.demo
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[cluster,jax,onnx,paddle,torch,dev]"
	touch $@

demo: .venv/.demo
	@PATH="$(CURDIR)/$(BIN):$$PATH" sh examples/demo.sh

test: setup
	$(BIN)/python -m pytest -n auto

# A first run on a GPU, within ten minutes. GPU=--write-baseline records its known failures.
gpu: .venv/.demo
	$(BIN)/python -m pip install --quiet -c constraints.txt pytest
	$(BIN)/python tests/gpu/first_run/run.py $(GPU)

matrix: setup
	$(BIN)/opvet check --backend all --mode all --dtype all --device cpu \
		$(addprefix --baseline ,$(BASELINES))

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	set -e; for benchmark in benchmarks/bench_*.py; do $(BIN)/python $$benchmark; done

installed: setup
	$(BIN)/python -m pytest tests/manual/installed.py

# The tests on the lowest versions that pyproject.toml admits. KEEP=torch spares that download.
lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) tests/lowest.py $(KEEP) > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/python -m pip install --quiet -c $(LOWEST)/constraints.txt \
		-e ".[cluster,jax,onnx,paddle,torch,dev]"
	$(LOWEST)/bin/python -m pytest $(TESTS)
