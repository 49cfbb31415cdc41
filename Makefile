PYTHON ?= python3
VENV ?= .venv
STEPS ?= 50000
BIN = $(VENV)/bin
CLIENTS = tests/server/clients

# pip compiles nothing, which shortens an install, so Python must cache the bytecode of what it imports.
export PYTHONDONTWRITEBYTECODE =

.PHONY: demo serve test test-slow test-install test-lowest test-live lint chaos soak bench bench-scale

demo: $(VENV)/.base
	@$(BIN)/python examples/demo.py

serve: $(VENV)/.server
	$(BIN)/python examples/serving.py --open

test: test-install
	$(BIN)/pytest -q -n 4 --dist worksteal -m 'not live and not slow'

test-slow: test-install
	$(BIN)/pytest -q -n 4 --dist worksteal -m slow

test-install:
	@$(MAKE) -s -j2 $(VENV)/.test $(if $(shell command -v npm),$(CLIENTS)/node_modules/.ready)

# The official clients of the AI SDK and AG-UI. Without npm, their tests skip.
$(CLIENTS)/node_modules/.ready: $(CLIENTS)/package.json
	cd $(CLIENTS) && npm install --no-package-lock --no-audit --no-fund --ignore-scripts --loglevel=error
	@touch $@

# With each dependency at the lowest version that pyproject.toml allows.
test-lowest:
	mkdir -p .venv-lowest
	grep -oE '"[^" ]+>=[0-9.]+"' pyproject.toml | sed -E 's/"|\[.*\]//g; s/>=/==/' > .venv-lowest/lowest.txt
	PIP_CONSTRAINT=.venv-lowest/lowest.txt $(MAKE) test test-slow VENV=.venv-lowest

# Needs PIXIR_MODEL, and that provider's own variables, such as OPENAI_BASE_URL.
test-live: $(VENV)/.test
	@test -n "$$PIXIR_MODEL" || { echo "Set PIXIR_MODEL, such as openai:gpt-4.1-mini." >&2; exit 2; }
	$(BIN)/pytest -q -m live

# Needs PostgreSQL's server programs. Try ARGS=--help.
chaos: $(VENV)/.test
	$(BIN)/python -m tests.chaos $(ARGS)

soak: test-install
	SOAK=1 $(BIN)/pytest -q -n 2 tests/processes/test_scenes.py tests/crossings tests/faults tests/server/console tests/server/test_chat_kits.py tests/stores/test_postgres_plans.py
	$(BIN)/python -m tests.machine --steps $(STEPS)
	$(BIN)/python -m tests.machine.soak

# The peers have a venv of their own, and we one with nothing but the base install.
bench: .venv-base/.ready .venv-peers/.ready
	.venv-base/bin/python -m tests.benchmarks compare --peers .venv-peers/bin/python --repeat 5 --peer-repeat 1 $(ARGS)

bench-scale: $(VENV)/.test $(VENV)/.server .venv-peers/.ready
	$(BIN)/python -m tests.benchmarks $(ARGS)

.venv-base/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-base
	.venv-base/bin/pip install -q -e .
	@touch $@

.venv-peers/.ready: tests/benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r $<
	@touch $@

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base $(VENV)/.test $(VENV)/.lint $(VENV)/.server: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --no-compile -e '.$(filter-out [base],[$*])'
	@touch $@
