VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow test-cluster soak lint benchmark venv

demo: venv
	$(BIN)/python examples/digits.py

test: venv
	$(PYTEST) -m "not slow"

test-slow: venv
	$(PYTEST) -m slow

# These two need Linux, and the programs that .ci/install provides.
test-cluster: venv
	tests/cluster/isolated $(BIN)/python -m pytest -q tests/cluster

soak: venv
	tests/cluster/isolated $(BIN)/python tests/cluster/soak.py

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: venv
	$(BIN)/python -m pip install --quiet --editable ".[peers]"
	$(BIN)/python -m benchmarks $(CASES)

venv: $(VENV)/installed

$(VENV)/installed: $(VENV)/pyvenv.cfg pyproject.toml
	$(BIN)/python -m pip install --quiet --editable ".[dev,slurm]"
	touch $@

# Only a folder that is a virtual environment is ever cleared.
$(VENV)/pyvenv.cfg:
	python=$$(bash .ci/python) && "$$python" -m venv $(if $(wildcard $@),--clear) $(VENV)

# One that is broken, or has another Python than .python-version names, is made again.
FOUND := $(shell $(BIN)/python -c 'import pip, sysconfig; print(sysconfig.get_python_version())' 2>/dev/null)
ifneq ($(FOUND),$(shell cat .python-version))
.PHONY: $(VENV)/pyvenv.cfg
endif
