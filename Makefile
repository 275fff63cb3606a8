PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
LOCK_FILE = requirements-dev.txt
TEST_WORKERS ?= 2
# `loadfile` keeps a file's tests in one worker, so that module-scoped fixtures are built once.
PYTEST = $(BIN)/python -m pytest --numprocesses $(TEST_WORKERS) --dist loadfile

.PHONY: demo notebook test test-fast lint format lock

demo: $(VENV)/.installed
	$(BIN)/python examples/get_demo_scene.py demo
	$(BIN)/roadseg predict demo/vegas.tif --truth demo/vegas_truth.geojson --preview -o demo/ --overwrite

notebook: $(VENV)/.installed-dev
	$(BIN)/jupyter-execute examples/quickstart.ipynb

# After other tests in the same worker, this file intermittently crashes the worker. The cause is unknown.
ISOLATED_TESTS = tests/model/inference/test_openvino.py

test: $(VENV)/.installed-dev
	$(PYTEST) --ignore $(ISOLATED_TESTS)
	$(BIN)/python -m pytest $(ISOLATED_TESTS)

test-fast: $(VENV)/.installed-dev
	$(PYTEST) -m "not slow"

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

format: $(VENV)/.installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# This target does not depend on .installed-dev, which fails while the lock file conflicts with pyproject.toml.
lock: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --upgrade uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python $(BIN)/python --quiet \
		--custom-compile-command "make lock" --output-file $(LOCK_FILE) $(LOCK_OPTIONS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml $(LOCK_FILE) | $(BIN)/python
	$(BIN)/python -m pip install --constraint $(LOCK_FILE) -e ".[dev]"
	touch $@ $(VENV)/.installed
