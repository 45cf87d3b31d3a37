# make wheel       builds an sdist, and from it a wheel for $(PYTHON), into dist/
# make test-wheel  installs that wheel into an empty environment elsewhere, and uses it

UNREPAIRED := build/unrepaired

.PHONY: wheel test-wheel

# With the checkout on the path, a file that the sdist or the wheel lacks would go unnoticed.
wheel test-wheel: PYTHONPATH :=

wheel: $(VENV)/.has-wheel
	@scripts/install-system-packages build
	rm -rf $(UNREPAIRED) *.egg-info
	DLSTORE_RELEASE=1 $(BIN)/python -m build --quiet --outdir $(UNREPAIRED)
	PATH="$(abspath $(BIN)):$$PATH" python scripts/repair_wheel.py $(UNREPAIRED)/*.whl dist
	cp $(UNREPAIRED)/*.tar.gz dist

test-wheel: wheel
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
	$(BIN)/python -m venv "$$folder"; \
	"$$folder/bin/pip" install --quiet --no-compile --only-binary :all: \
		dist/$$(basename $(UNREPAIRED)/*.whl | cut -d- -f1-4)-manylinux*.whl; \
	"$$folder/bin/python" -I tests/installed/bundle.py; \
	"$$folder/bin/python" -I tests/installed/core.py; \
	"$$folder/bin/python" -I tests/installed/remote.py
