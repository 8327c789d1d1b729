# Every target sets up what it needs in a local virtual environment.
PYTHON ?= python3
RANKS ?= 2
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: run test test-slow test-hpc lint peers

run: .venv/.run
	$(BIN)/mpirun -n $(RANKS) $(BIN)/es-train

# The tests start many processes, and with PYTHONDONTWRITEBYTECODE each would compile the package again.
test: .venv/.dev
	$(BIN)/python -m compileall -q es_engine native
	$(BIN)/pytest -n 2 --dist worksteal

test-slow: .venv/.dev
	$(BIN)/pytest -m slow

# Kills, faults, Slurm and 64 ranks. The Slurm tests need root and the packages that they name when skipped.
test-hpc: .venv/.dev
	$(BIN)/pytest -m slow -rs tests/cluster tests/hpc

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.:native $(BIN)/lint-imports

# The libraries that the benchmarks compare against, kept apart from the project's own.
peers:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet -r benchmarks/peers.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[mpich]"
	touch $@

.venv/.dev: setup.cfg tests/requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[dev]" -r tests/requirements.txt
	@# pip would compile on one core, and the libraries' own tests too. A few files are for another Python, and fail.
	$(BIN)/python -m compileall -qq -j 0 -x /tests/ .venv/lib || true
	touch $@ .venv/.run
