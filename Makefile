PYTHON ?= python3
BIN := .venv/bin
SERVER_TESTS := tests/e2e tests/conformance
# One more than two cores have, since these tests often wait for a server.
E2E_WORKERS ?= 3

# Tests start Python many times, and would compile every library each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: venv demo test e2e lint docs bench requirements

venv: .venv/installed

# Pulumi runs `pip list` in this environment, so it keeps pip; uv only makes the install quick.
.venv/installed: requirements.txt requirements-dev.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("scrapeplan needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements-dev.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -r requirements-dev.txt --editable .
	touch $@

demo: venv
	@$(BIN)/python -m sandbox.demo

test: venv
	$(BIN)/pytest -n 2 tests $(addprefix --ignore=,$(SERVER_TESTS))

e2e: venv
	$(BIN)/python -m sandbox --install
	$(BIN)/pytest -n $(E2E_WORKERS) --dist loadfile --no-loadscope-reorder --durations 15 $(SERVER_TESTS)

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: venv
	$(BIN)/python -m tests.generated_docs

bench: venv
	$(BIN)/python -m benchmarks

COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate \
	--custom-compile-command "make requirements" pyproject.toml

requirements:
	$(COMPILE) -o requirements.txt
	$(COMPILE) --extra dev --constraint requirements.txt -o requirements-dev.txt
