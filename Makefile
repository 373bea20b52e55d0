PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint examples docs notebooks test-lowest test-install bench

demo: .venv/core
	$(BIN)/python examples/longley.py

test: .venv/dev
	$(BIN)/pytest -q -n auto --dist worksteal -m "not slow"

# The other cases of the long sweeps, and the few tests that are slow by themselves.
test-slow: .venv/dev
	$(BIN)/pytest -q -n auto --dist worksteal -m slow

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python .ci/docstrings.py

# Rewrites the output and figures that the README and the manual show.
examples: .venv/dev
	$(BIN)/python -m tests.manual

docs: .venv/dev
	$(BIN)/mkdocs build --strict

# Runs the notebooks. `make notebooks SAVE=--inplace` also rewrites their outputs.
notebooks: .venv/dev
	TQDM_DISABLE=1 PATH="$(CURDIR)/$(BIN):$$PATH" jupyter-execute $(SAVE) notebooks/*.ipynb

# The tests at the lowest declared version of each core dependency, without the extras.
test-lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	$(PYTHON) .ci/lowest.py > .venv-lowest/pins.txt
	.venv-lowest/bin/pip install -q -c .venv-lowest/pins.txt -e ".[test]"
	.venv-lowest/bin/pytest -q -n auto --disable-warnings

# The README's example, outside the checkout, from a wheel and from git.
test-install: .venv/dev
	PYTHON="$(PYTHON)" bash .ci/install-check

# `make bench AGAINST=ac8e345 CASES="wide small"` times some cases beside an earlier commit.
bench: .venv/bench
	$(BIN)/python benchmarks/speed.py $(if $(AGAINST),--against $(AGAINST)) $(CASES)
	$(if $(CASES),,$(BIN)/python benchmarks/sweep.py)
	$(if $(CASES),,$(BIN)/python benchmarks/beyond_memory.py)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

.venv/bench: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[dev,bench]"
	touch $@
