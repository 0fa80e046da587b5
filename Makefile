PYTHON ?= python3
BIN := .venv/bin
# `make test EXTRAS=dev,celery` also installs what the scale-out tests need.
EXTRAS ?= dev
INSTALLED := .venv/installed-$(EXTRAS)

.PHONY: install demo ui test test-fast lint lockfile docs

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "DriftBench needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[$(EXTRAS)]'
	touch $@

demo: install
	$(BIN)/driftbench run --study demo

ui: install
	$(BIN)/driftbench ui

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-fast: install
	$(BIN)/pytest --quiet -m fast --numprocesses 2 --dist loadfile

# mypy reads the scale-out code too, and so needs its packages.
lint:
	@$(MAKE) --no-print-directory install EXTRAS=dev,celery
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs uv. Keeps the pinned versions where it can.
lockfile:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock

# Writes the references of tables and study keys, and the JSON Schema for editors.
docs: install
	$(BIN)/python -m driftbench_assets.cli.manual
