PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo serve test test-live lint chaos

demo: $(VENV)/.base
	@$(BIN)/python examples/demo.py

serve: $(VENV)/.server
	$(BIN)/pixir-py serve --agents examples.serving:shop --store memory: --open

test: $(VENV)/.test
	$(BIN)/pytest -q -n auto --maxprocesses 4

# Needs PIXIR_MODEL, and that provider's own variables, such as OPENAI_BASE_URL.
test-live: $(VENV)/.test
	@test -n "$$PIXIR_MODEL" || { echo "Set PIXIR_MODEL, such as openai:gpt-4.1-mini." >&2; exit 2; }
	$(BIN)/pytest -q -m live

# Needs PostgreSQL's server programs. Try ARGS=--help.
chaos: $(VENV)/.test
	$(BIN)/python -m tests.chaos $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

$(VENV)/.base: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	@touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.server: $(VENV)/.%: $(VENV)/.base
	$(BIN)/pip install -q -e '.[$*]'
	@touch $@
