# make benchmarks  runs the scenarios in SCENARIOS, or all of them, and keeps the results in RESULTS
# make figures     writes RESULTS into docs/benchmarks.md and docs/results.md

BENCHMARK_ENV := $(VENV)-benchmarks
RESULTS ?= build/benchmarks.json

.PHONY: benchmarks figures

benchmarks: $(BENCHMARK_ENV)/.has-peers extension
	@scripts/install-system-packages demo benchmarks peers
	$(BENCHMARK_ENV)/bin/python -m benchmarks $(SCENARIOS) --json $(RESULTS)

figures: $(BENCHMARK_ENV)/.has-peers
	$(BENCHMARK_ENV)/bin/python -m benchmarks.pages $(RESULTS)

# It is apart from $(VENV) because torchvision needs a build of torch of its own.
$(BENCHMARK_ENV)/.has-peers: benchmarks/requirements.txt | $(BIN)/python
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python scripts/install_requirements.py
	$(@D)/bin/python -m pip install --quiet --no-compile --requirement $<
	@touch $@
