# make demo    packs Fashion-MNIST and trains from it
# make test    runs the C tests under sanitizers, the Python tests, and the fuzzers briefly
# make lint    runs the formatters' checks, the linters and the type checker
# make format  reformats the code
# make wheel   builds an sdist, and from it a wheel with its libraries bundled, into dist/
#
# The files that are included at the end have more targets.
# Each installs what it lacks: system packages, and Python packages into $(VENV).

PYTHON ?= python3
VENV ?= .venv
PYTEST_FLAGS ?= -n auto --maxprocesses 8 --dist loadfile
TEST_EXTRA := dev
VISION_ENV := $(VENV)-vision

BIN := $(VENV)/bin
IN_PARALLEL := --no-print-directory --output-sync --keep-going -j$(shell nproc)
export PYTHONPATH := $(CURDIR)
# Packages are installed without bytecode. If it were never saved, each process would compile torch.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-c test-python test-vision test-gpu lint lint-c lint-python format
.PHONY: extension servers clean venv dev-packages vision-packages
.DELETE_ON_ERROR:
.SECONDARY:

demo: $(VENV)/.has-demo extension
	@scripts/install-system-packages demo
	$(BIN)/python examples/fashion_mnist.py

test: test-c test-python test-vision test-fuzz

test-python test-vision: export DLSTORE_WERROR ?= 1
test-python: $(VENV)/.has-$(TEST_EXTRA) extension servers
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

# Compares the ops with torchvision's and timm's.
test-vision: vision-packages extension
	$(VISION_ENV)/bin/python -m pytest $(PYTEST_FLAGS) tests/vision

# Tests pin_memory and device= on a GPU. It uses $(PYTHON), since $(VENV)'s torch may lack CUDA.
test-gpu:
	$(PYTHON) scripts/install_requirements.py gpu
	$(PYTHON) setup.py -q build_ext --inplace
	$(PYTHON) -m pytest tests/gpu/*.py

test-c:
	@scripts/install-system-packages build
	@$(MAKE) $(IN_PARALLEL) $(C_TESTS:%=run-c-%)
	$(if $(THREAD_TESTS),@$(MAKE) $(IN_PARALLEL) SANITIZE=thread $(THREAD_TESTS:%=run-c-%))

lint: lint-python lint-c

lint-python: $(VENV)/.has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

lint-c: $(VENV)/.has-build
	@scripts/install-system-packages build lint
	@clang-format --dry-run -Werror $(C_FILES)
	@$(MAKE) $(IN_PARALLEL) $(patsubst %.c,build/tidy/%.ok,$(filter %.c,$(wildcard $(C_FILES))))

format: $(VENV)/.has-dev
	@scripts/install-system-packages lint
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format
	clang-format -i $(C_FILES)

extension: $(VENV)/.has-build
	@scripts/install-system-packages build
	$(BIN)/python setup.py -q build_ext --inplace

# What the tests of remote stores start on loopback, and the tests' other system packages.
servers:
	@scripts/install-system-packages test
	@scripts/install-minio build/servers

clean:
	rm -rf build dist *.egg-info dlstore/*.so

# The Python environment

venv: $(BIN)/python

dev-packages: $(VENV)/.has-dev

vision-packages: $(VISION_ENV)/.has-vision

$(BIN)/python:
	@PYTHON=$(PYTHON) scripts/install-system-packages build
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python scripts/install_requirements.py $(filter-out build,$*)
	@touch $(VENV)/.has-build $@

$(VISION_ENV)/.has-vision: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python scripts/install_requirements.py vision
	@touch $@

# C tests and clang-tidy. `make test-c C_TESTS=order` runs tests/c/test_order.c alone, and
# `make lint-c C_FILES=...` checks just those files.

C_FILES := $(wildcard csrc/*/*.[ch] tests/*/*.[ch] benchmarks/*.[ch] benchmarks/*/*.[ch])
C_TESTS := $(patsubst tests/c/test_%.c,%,$(wildcard tests/c/test_*.c))
THREAD_TESTS := $(filter threads fetch,$(C_TESTS))
C_LIBRARY := $(filter-out csrc/python/%,$(wildcard csrc/*/*.c))
LIBRARIES := liburing liblz4 libxxhash libjpeg libisal libwebp libcurl
C_FLAGS = -std=c11 -D_GNU_SOURCE -Icsrc -Wall -Wextra -Werror -pthread -ffp-contract=off \
	$(shell pkg-config --cflags $(LIBRARIES))

SANITIZE ?= address,undefined
SANITIZED := build/$(SANITIZE)
SANITIZER_FLAGS := -O1 -g -fno-omit-frame-pointer -fsanitize=$(SANITIZE) -fno-sanitize-recover=all

run-c-%: $(SANITIZED)/tests/c/test_%
	timeout 600 $<

$(SANITIZED)/tests/c/test_%: $(SANITIZED)/tests/c/test_%.o $(C_LIBRARY:%.c=$(SANITIZED)/%.o)
	@$(CC) $(SANITIZER_FLAGS) -o $@ $^ $(shell pkg-config --libs $(LIBRARIES)) -pthread -lm

# Sanitizers provoke false warnings; the extension and lint-c are built to catch the true ones.
$(SANITIZED)/%.o: %.c
	@mkdir -p $(@D)
	@$(CC) $(C_FLAGS) $(SANITIZER_FLAGS) -w -MMD -MP -c -o $@ $<

build/tidy/csrc/python/%.ok: C_FLAGS += $(shell $(BIN)/python -c 'import numpy, sysconfig; \
	print("-isystem", sysconfig.get_path("include"), "-isystem", numpy.get_include())')
build/tidy/benchmarks/slowdisk.ok: C_FLAGS += $(shell pkg-config --cflags fuse3)

build/tidy/%.ok: %.c .clang-tidy
	@mkdir -p $(@D)
	@echo clang-tidy $<
	@$(CC) $(C_FLAGS) -fsyntax-only -MMD -MP -MT $@ -MF $(@:.ok=.d) $<
	@clang-tidy --quiet $< -- $(C_FLAGS) -fno-caret-diagnostics
	@touch $@

-include $(shell find $(SANITIZED) build/tidy -name '*.d' 2>/dev/null)
-include benchmarks/benchmarks.mk
-include tests/guarantees/long.mk
include tests/fuzz/fuzz.mk tests/versions.mk scripts/wheel.mk
