PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export ONBEAT_HOME ?= $(CURDIR)/.onbeat

.PHONY: up demo test chaos bench lint constraints

# Options go in ARGS, as in: make up ARGS="--port 8000"
up: $(VENV)/.installed
	@exec $(BIN)/onbeat up $(ARGS)

demo: $(VENV)/.installed
	@exec $(BIN)/onbeat up --demo $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m tests.run $(ARGS)

chaos: $(VENV)/.installed-dev
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(VENV)/.installed-dev .venv-peers/.installed
	$(BIN)/python -m benchmarks $(ARGS)

.venv-peers/.installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	@touch $@

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/django-admin makemigrations --check --dry-run --settings tests.settings --pythonpath .

constraints: $(VENV)/.installed-dev
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--quiet --no-header --no-annotate --output-file constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "onbeat needs Python 3.11 or later; name one with PYTHON=")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@$(BIN)/python -m compileall -q scheduler_project schedulers workers
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@ $(VENV)/.installed
