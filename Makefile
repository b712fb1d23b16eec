# Needs only Python 3.11 or later. `make peers` and `make bench` also need micromamba.
PYTHON ?= python3
VENV ?= .venv
SUITES ?= all

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
ONEDNN := .peers/onednn

.PHONY: demo test lint qemu peers bench

demo: $(VENV)/.installed
	$(BIN)/lanewise demo

test: $(VENV)/.installed-test $(VENV)/.installed-examples $(VENV)/.installed-cross qemu
	$(BIN)/pytest -n 2

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src
	$(BIN)/lint-imports

qemu: | $(BIN)/pip
	scripts/fetch-qemu $(BIN)

peers: $(ONEDNN)/lib/libdnnl.so $(VENV)/.torch $(VENV)/.installed-examples

bench: peers
	$(BIN)/python -m benchmarks $(SUITES)

# pip is the last thing that venv writes, so an interrupted attempt is made again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Needs Python 3.11+: set PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.[$*]'
	@touch $@

$(VENV)/.torch: | $(BIN)/pip
	$(INSTALL) torch==2.13.0 transformers
	@touch $@

$(ONEDNN)/lib/libdnnl.so:
	@command -v micromamba >/dev/null || { echo "oneDNN comes from conda-forge: install micromamba first" >&2; exit 1; }
	micromamba create --quiet --yes --prefix $(CURDIR)/$(ONEDNN) --channel conda-forge 'onednn=3.13.*=omp*'

# Two pips must not write to one environment at once.
.NOTPARALLEL:
