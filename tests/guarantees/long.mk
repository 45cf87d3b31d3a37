# The long versions of the tests of docs/guarantees.md. K=EXPRESSION picks tests, as pytest's -k.
#
# make test-damage   flips a bit in every byte, and truncates at every length
# make test-crashes  kills racing builds 1,200 times
# make test-forks    forks 10,000 times
# make test-huge     writes stores and fields over 4 GiB; needs 5 GiB of disk and 10 of memory

LONG_TESTS := test-damage test-crashes test-forks test-huge
.PHONY: $(LONG_TESTS)

test-damage: FILES := test_damage.py
test-crashes: FILES := test_crashes.py
test-forks: FILES := test_forks.py
test-huge: FILES := test_limits.py long_limits.py

$(LONG_TESTS): $(VENV)/.has-dev extension
	DLSTORE_LONG_TESTS=1 $(BIN)/python -m pytest --timeout 0 -k "$(K)" \
		$(FILES:%=tests/guarantees/%)
