# make fuzz       runs each libFuzzer target for FUZZ_SECONDS; -j runs them side by side
# make test-fuzz  runs each for a few seconds, from fresh seeds
# make coverage   measures the C code's branch coverage under the C and the Python tests
#
# An input that fails is saved in build/fuzz; `build/fuzz/fuzz_TARGET FILE` runs it again.

FUZZ_SECONDS ?= 1200
FUZZ_TARGETS ?= store record image ops fields mix ring answer
FUZZ_CC ?= clang

FUZZED := build/fuzz
FUZZ_FLAGS := -O2 -g -fno-omit-frame-pointer -fsanitize=address,undefined \
	-fno-sanitize-recover=all -D__SANITIZE_ADDRESS__
# No input is over 32 KiB, so a larger allocation than this, or a longer run, is a finding.
FUZZ_LIMITS := -max_len=32768 -malloc_limit_mb=1024 -timeout=60 -artifact_prefix=$(FUZZED)/

.PHONY: fuzz fuzzers test-fuzz fuzz-seeds coverage

fuzz: $(FUZZ_TARGETS:%=fuzz-long-%)

fuzzers:
	@scripts/install-system-packages build fuzz
	@$(MAKE) $(IN_PARALLEL) $(FUZZ_TARGETS:%=$(FUZZED)/fuzz_%)

test-fuzz: fuzz-seeds
	@$(MAKE) $(IN_PARALLEL) $(FUZZ_TARGETS:%=fuzz-short-%)

fuzz-seeds: $(VENV)/.has-dev extension
	@scripts/install-system-packages fuzz
	$(BIN)/python -m tests.fuzz.seeds $(FUZZED)/seeds

fuzz-long-%: $(FUZZED)/fuzz_% fuzz-seeds
	@mkdir -p $(FUZZED)/corpus/$*
	$< $(FUZZ_LIMITS) -max_total_time=$(FUZZ_SECONDS) $(FUZZED)/corpus/$* $(FUZZED)/seeds/$*

RUNS := 10000
fuzz-short-ops: RUNS := 4000
fuzz-short-fields: RUNS := 1500
fuzz-short-mix: RUNS := 2000
fuzz-short-ring: RUNS := 1000

fuzz-short-%: $(FUZZED)/fuzz_%
	@rm -rf $(FUZZED)/short/$* && mkdir -p $(FUZZED)/short/$*
	$< $(FUZZ_LIMITS) -seed=1 -runs=$(RUNS) -verbosity=0 $(FUZZED)/short/$* $(FUZZED)/seeds/$*

$(FUZZED)/fuzz_%: $(FUZZED)/tests/fuzz/fuzz_%.o $(FUZZED)/tests/fuzz/reading.o \
		$(C_LIBRARY:%.c=$(FUZZED)/%.o)
	@$(FUZZ_CC) $(FUZZ_FLAGS) -fsanitize=fuzzer -o $@ $^ \
		$(shell pkg-config --libs $(LIBRARIES)) -pthread -lm

# Tracing the loops over pixels and hashes would take most of the time, and guide nothing.
$(FUZZED)/csrc/%.o: TRACING := -fsanitize=fuzzer-no-link
$(FUZZED)/csrc/media/%.o: TRACING += -fno-sanitize-coverage=trace-cmp
$(FUZZED)/csrc/format/chunk.o: TRACING += -fno-sanitize-coverage=trace-cmp
$(FUZZED)/csrc/format/checksum.o $(FUZZED)/csrc/format/checksum_avx2.o: TRACING :=

$(FUZZED)/%.o: %.c
	@mkdir -p $(@D)
	@$(FUZZ_CC) $(C_FLAGS) $(FUZZ_FLAGS) $(TRACING) -MMD -MP -c -o $@ $<

-include $(shell find $(FUZZED) -name '*.d' 2>/dev/null)

# Coverage. The extension is built in place with counters, and without them again afterwards.

COVERED := build/coverage
COVERAGE_FLAGS := -O0 --coverage -fprofile-update=atomic
PARSER := header|layout|store|record|payload|chunk|finder|cursor
COMMIT_PATH := draft|output|writer
GCOVR := $(BIN)/gcovr --txt-metric branch
REPORT := $(GCOVR) --add-tracefile $(COVERED)/counts.json

coverage: $(VENV)/.has-dev
	@scripts/install-system-packages build test
	@rm -rf $(COVERED)
	@$(MAKE) $(IN_PARALLEL) SANITIZED=$(COVERED)/c SANITIZER_FLAGS='$(COVERAGE_FLAGS)' \
		$(C_TESTS:%=run-c-%)
	DLSTORE_COVERAGE=1 $(BIN)/python setup.py -q build_ext --inplace --build-temp $(COVERED)/python
	$(BIN)/python -m pytest $(PYTEST_FLAGS); status=$$?; $(MAKE) extension && exit $$status
	$(GCOVR) --filter csrc/ --json $(COVERED)/counts.json --txt $(COVERED)/all.txt $(COVERED)
	$(REPORT) --filter 'csrc/(base|format|store)/($(PARSER))\.' --fail-under-branch 95
	$(REPORT) --filter 'csrc/write/($(COMMIT_PATH))\.' --fail-under-branch 95
	@echo "All files are in $(COVERED)/all.txt."
