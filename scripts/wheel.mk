# make wheel       builds an sdist, and from it a wheel for $(PYTHON), into dist/
# make test-wheel  installs that wheel into an empty environment elsewhere, and uses it
# make test-git    the same with pip's own build, from the git URL of the last commit

UNREPAIRED := build/unrepaired

.PHONY: wheel test-wheel test-git

# With the checkout on the path, a file that the sdist or the wheel lacks would go unnoticed.
wheel test-wheel test-git: PYTHONPATH :=

wheel: $(VENV)/.has-wheel
	@scripts/install-system-packages build
	rm -rf $(UNREPAIRED) *.egg-info
	DLSTORE_RELEASE=1 $(BIN)/python -m build --quiet --outdir $(UNREPAIRED)
	PATH="$(abspath $(BIN)):$$PATH" python scripts/repair_wheel.py $(UNREPAIRED)/*.whl dist
	cp $(UNREPAIRED)/*.tar.gz dist

# $(call use-installed,WHAT PIP INSTALLS,PROGRAMS IN tests/installed)
define use-installed
	@scripts/install-minio build/servers
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
	$(BIN)/python -m venv "$$folder"; \
	"$$folder/bin/pip" install --quiet --no-compile $1; \
	for program in $2; do "$$folder/bin/python" -I tests/installed/$$program.py; done; \
	"$$folder/bin/pip" install --quiet --no-compile 'dlstore[s3]'; \
	PATH="build/servers/bin:$$PATH" "$$folder/bin/python" -I tests/installed/bucket.py
endef

test-wheel: WHEEL = dist/$$(basename $(UNREPAIRED)/*.whl | cut -d- -f1-4)-manylinux*.whl
test-wheel: wheel
	$(call use-installed,--only-binary :all: $(WHEEL),bundle core remote)

test-git: venv
	@scripts/install-system-packages build
	$(call use-installed,"git+file://$(CURDIR)",core remote)
