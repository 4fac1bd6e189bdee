PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-cluster soak lint benchmark

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: $(VENV)/installed
	$(BIN)/python examples/digits.py

test: $(VENV)/installed
	$(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

# These two need Linux, and the programs that .ci/install provides.
test-cluster: $(VENV)/installed
	tests/cluster/isolated $(BIN)/python -m pytest -q tests/cluster

soak: $(VENV)/installed
	tests/cluster/isolated $(BIN)/python tests/cluster/soak.py

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable ".[peers]"
	$(BIN)/python -m benchmarks $(CASES)
