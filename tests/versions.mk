# The tests on other versions than $(VENV) has, and on another architecture.
#
# make test-oldest   the Python tests, with the oldest NumPy and Pillow that pyproject.toml allows
# make test-zarr2    building from zarr with zarr-python 2
# make test-conda    those with conda-forge's Python CONDA_PYTHON and its torch; needs micromamba
# make test-no-gil   those with conda-forge's free-threaded Python, and PyPI's torch
# make test-tsan     the tests of threads with that Python, and ThreadSanitizer in the extension
# make test-jpeg9    `pip install .` in a conda environment whose libjpeg is not libjpeg-turbo
# make test-aarch64  tests/c/test_kernels.c, cross-compiled and run under QEMU

CONDA ?= micromamba
CONDA_PYTHON ?= 3.14
CONDA_ENV := $(VENV)-conda-$(CONDA_PYTHON)
NO_GIL_ENV := $(CONDA_ENV)t
OLDEST_ENV := $(VENV)-oldest
SITE_PACKAGES := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'

.PHONY: test-oldest test-zarr2 test-conda test-no-gil test-tsan test-jpeg9 test-aarch64

# The extension is built against NumPy 2, as a wheel's is.
test-oldest: $(OLDEST_ENV)/.has-test extension servers
	$(OLDEST_ENV)/bin/python -m pytest $(PYTEST_FLAGS)

# It lies over $(VENV), so that only what differs is installed.
$(OLDEST_ENV)/.has-test: $(VENV)/.has-dev
	$(BIN)/python -m venv --clear --without-pip $(@D)
	$(BIN)/python $(SITE_PACKAGES) > "$$($(@D)/bin/python $(SITE_PACKAGES))/below.pth"
	$(@D)/bin/python scripts/install_requirements.py --oldest test oldest
	@touch $@

test-zarr2: $(VENV)/.has-dev extension
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target build/zarr2 \
		'zarr<3' 'numcodecs<0.16' asciitree deprecated fasteners wrapt
	PYTHONPATH=build/zarr2 $(BIN)/python -m pytest -p no:zarr tests/sources/with_zarr_2.py

test-conda: | $(CONDA_ENV)/bin/python
	@$(MAKE) --no-print-directory test-python VENV=$(CONDA_ENV) TEST_EXTRA=test

$(CONDA_ENV)/bin/python:
	$(CONDA) create --yes --prefix $(abspath $(CONDA_ENV)) --override-channels -c conda-forge \
		python=$(CONDA_PYTHON) python-gil pip 'pytorch=*=cpu_generic*'

# Some of the tests' libraries would bring the GIL back, and Ray and deltalake have no such
# wheels.
test-no-gil: $(NO_GIL_ENV)/.has-test servers
	@$(MAKE) --no-print-directory extension VENV=$(NO_GIL_ENV) DLSTORE_WERROR=1
	PYTHON_GIL=0 $(NO_GIL_ENV)/bin/python -m pytest $(PYTEST_FLAGS) \
		--ignore tests/remote/test_ray_example.py --ignore tests/building/test_table_logs.py

test-tsan: $(NO_GIL_ENV)/.has-test
	@$(MAKE) --no-print-directory extension VENV=$(NO_GIL_ENV) DLSTORE_SANITIZE=thread
	LD_PRELOAD=$$($(CC) -print-file-name=libtsan.so) \
		TSAN_OPTIONS="halt_on_error=1 ignore_noninstrumented_modules=1" \
		$(NO_GIL_ENV)/bin/python -m pytest --capture=no tests/guarantees/test_threads.py

# `make extension` is given this environment as $(VENV), which has rules of its own.
ifneq ($(NO_GIL_ENV),$(VENV))
# Only a prerelease of safetensors has a wheel for it.
$(NO_GIL_ENV)/.has-test: pyproject.toml | $(NO_GIL_ENV)/bin/python
	$(@D)/bin/python -m pip install --quiet --pre --no-deps --only-binary :all: safetensors
	$(@D)/bin/python scripts/install_requirements.py test --without ray deltalake
	@touch $(@D)/.has-build $@

$(NO_GIL_ENV)/bin/python:
	$(CONDA) create --yes --prefix $(abspath $(NO_GIL_ENV)) --override-channels -c conda-forge \
		python=$(CONDA_PYTHON) python-freethreading pip
endif

test-jpeg9: PYTHONPATH :=
test-jpeg9:
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
	$(CONDA) create --yes --prefix "$$folder/env" --override-channels -c conda-forge \
		python=3.11 jpeg=9e pip; \
	git clone --quiet . "$$folder/source"; \
	PATH="$$folder/env/bin:$$PATH" "$$folder/env/bin/pip" install --quiet "$$folder/source"; \
	"$$folder/env/bin/python" -I tests/installed/core.py

NEED_DECODERS := annotations foreground pipeline planes source

# With the extension's flags, and only the files that need no library.
test-aarch64:
	@scripts/install-system-packages aarch64
	@mkdir -p build/aarch64
	aarch64-linux-gnu-gcc -std=c11 -D_GNU_SOURCE -Icsrc -O3 -fwrapv -ffp-contract=off \
		-Wall -Wextra -Werror -static -o build/aarch64/test_kernels tests/c/test_kernels.c \
		$(patsubst %,csrc/base/%.c,error recycle scratch sys) \
		$(patsubst %,csrc/media/%.c,colour convert kernels picture resize warp) \
		$(filter-out $(NEED_DECODERS:%=csrc/ops/%.c),$(wildcard csrc/ops/*.c)) -lm
	qemu-aarch64 build/aarch64/test_kernels
