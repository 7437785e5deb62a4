PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP_INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: demo test test-quick lint install vllm

demo: $(VENV)/installed-base
	$(BIN)/taugrid demo

test: install
	$(BIN)/pytest -n auto

# tests/conftest.py applies the `service` marker. Extra workers use the CPU while other tests wait.
test-quick: install
	$(BIN)/pytest -n $$(($$(nproc) + 1)) -m 'not service' tests/domains tests/harness tests/services/tool_server

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/installed

# Installs the dependencies of tests/real_vllm into ~/.cache/taugrid-tests/vllm.
vllm:
	PYTHON=$(PYTHON) tests/real_vllm/install

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "taugrid requires Python 3.11 or later. Set PYTHON, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-base: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP_INSTALL) .
	touch $@

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP_INSTALL) '.[dev]'
	touch $(VENV)/installed-base $@
