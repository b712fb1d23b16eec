# `make demo` needs only Python 3.14 or later. The tests need the one in .python-version, since scikit-image and
# ONNX Runtime have no build for a later one. `make peers`, `make bench` and `make chart` also need micromamba.
PYTHON ?= $(shell python$(file < .python-version) -c 'import sys; print(sys.executable)' 2>/dev/null || echo python3)
VENV ?= .venv
SUITES ?= all
BOARDS ?=
FUZZ ?= --seconds 1800

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
ONEDNN := .peers/onednn

.PHONY: demo test test-long test-native test-install fuzz conformance lint qemu peers bench chart bench-riscv

demo: $(VENV)/.installed
	$(BIN)/lanewise demo

test: $(VENV)/.installed-test $(VENV)/.installed-examples $(VENV)/.installed-cross $(VENV)/.installed-onnx qemu
	$(BIN)/pytest -n 2

test-long: $(VENV)/.installed-test
	$(BIN)/pytest -m long tests/test_endurance.py

test-install: qemu
	PYTHON=$(PYTHON) QEMU_FOLDER=$(abspath $(BIN)) scripts/check-install

# The package itself in riscv64 and arm64 Pythons, under qemu. Needs Debian's apt, and 1 GB in .sid/.
test-native: $(VENV)/.installed-cross
	$(BIN)/python scripts/run_native.py $(BOARDS)

fuzz: $(VENV)/.installed-test $(VENV)/.installed-cross qemu
	$(BIN)/python tests/fuzz $(FUZZ)

conformance: $(VENV)/.installed-onnx
	$(BIN)/python tests/support/onnx_conformance.py

lint: $(VENV)/.installed-lint $(VENV)/.installed-onnx $(VENV)/.installed-torch
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src
	$(BIN)/lint-imports

qemu: | $(BIN)/pip
	scripts/fetch-qemu $(BIN)

peers: $(ONEDNN)/lib/libdnnl.so $(VENV)/.installed-torch $(VENV)/.installed-examples $(VENV)/.installed-bench

bench: peers
	$(BIN)/python -m benchmarks $(SUITES)

chart: peers
	$(BIN)/python -m benchmarks convolution --held-out --chart docs/convolution.svg

bench-riscv: $(VENV)/.installed-cross qemu
	$(BIN)/python -m benchmarks.riscv

# pip is the last thing that venv writes, so an interrupted attempt is made again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("Needs Python 3.14+: set PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.[$*]'
	@touch $@

$(ONEDNN)/lib/libdnnl.so:
	@command -v micromamba >/dev/null || { echo "oneDNN comes from conda-forge: install micromamba first" >&2; exit 1; }
	micromamba create --quiet --yes --prefix $(CURDIR)/$(ONEDNN) --channel conda-forge 'onednn=3.13.*=omp*'

# Two pips must not write to one environment at once.
.NOTPARALLEL:
