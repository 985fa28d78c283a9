PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
TORCH = torch==2.13.0

# The tests' packages are installed without bytecode. What they import is compiled once, and kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test studies lint docs bench

demo: $(VENV)/installed
	$(BIN)/infobound demo

# Two test processes fill the cores, so each keeps its libraries to one thread.
test: $(VENV)/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

# Coverage over many draws, and runs on large data. Run them before a release.
studies: $(VENV)/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal -m study

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs site

bench: $(VENV)/installed-dev
	$(BIN)/python benchmarks/run.py

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# uv installs the rest in a tenth of pip's time. pip takes torch, for which a machine may have a build of its own, and
# the captures, whose package depends on ChipWhisperer's hardware software, which the tests do not need.
$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --no-deps uv $(TORCH) cwtraces==0.2.0
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[dev]" $(TORCH)
	touch $@
