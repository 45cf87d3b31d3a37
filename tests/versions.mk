# The Python tests on other versions than $(VENV) has.
#
# make test-oldest  with the oldest NumPy and Pillow that pyproject.toml allows
# make test-conda   with conda-forge's Python CONDA_PYTHON and its torch; needs micromamba

CONDA ?= micromamba
CONDA_PYTHON ?= 3.14
CONDA_ENV := $(VENV)-conda-$(CONDA_PYTHON)
OLDEST_ENV := $(VENV)-oldest
SITE_PACKAGES := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'

.PHONY: test-oldest test-conda

# The extension is built against NumPy 2, as a wheel's is.
test-oldest: $(OLDEST_ENV)/.has-test extension
	@scripts/install-system-packages test
	$(OLDEST_ENV)/bin/python -m pytest $(PYTEST_FLAGS)

# It lies over $(VENV), so that only what differs is installed.
$(OLDEST_ENV)/.has-test: $(VENV)/.has-dev
	$(BIN)/python -m venv --clear --without-pip $(@D)
	$(BIN)/python $(SITE_PACKAGES) > "$$($(@D)/bin/python $(SITE_PACKAGES))/below.pth"
	$(@D)/bin/python scripts/install_requirements.py --oldest test oldest
	@touch $@

test-conda: | $(CONDA_ENV)/bin/python
	@$(MAKE) --no-print-directory test-python VENV=$(CONDA_ENV) TEST_EXTRA=test

$(CONDA_ENV)/bin/python:
	$(CONDA) create --yes --prefix $(abspath $(CONDA_ENV)) --override-channels -c conda-forge \
		python=$(CONDA_PYTHON) python-gil pip 'pytorch=*=cpu_generic*'
