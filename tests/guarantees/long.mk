# The long versions of the tests of docs/guarantees.md. K=EXPRESSION picks tests, as pytest's -k.
#
# make test-damage     flips a bit in every byte, and truncates at every length
# make test-crashes    kills racing builds 1,200 times
# make test-forks      forks 12,600 times
# make test-failures   fails each allocation and system call, also of unmapped views and ops
# make test-mutations  changes each kind of store, source and state thousands of times
# make test-huge       writes stores and fields over 4 GiB; needs 5 GiB of disk and 10 of memory

LONG_TESTS := test-damage test-crashes test-forks test-failures test-mutations test-huge
.PHONY: $(LONG_TESTS)

test-damage: FILES := guarantees/test_damage.py
test-crashes: FILES := guarantees/test_crashes.py
test-forks: FILES := guarantees/test_forks.py
test-failures: FILES := guarantees/test_failures.py
test-mutations: FILES := fuzz
test-huge: FILES := guarantees/test_limits.py guarantees/long_limits.py

$(LONG_TESTS): $(VENV)/.has-dev extension servers
	DLSTORE_LONG_TESTS=1 $(BIN)/python -m pytest --timeout 0 -k "$(K)" \
		$(FILES:%=tests/%)
