MAKEFLAGS += --no-print-directory
# Some base images set it. The tests start the program hundreds of times, and each would compile it.
unexport PYTHONDONTWRITEBYTECODE

# The system interpreter is the one that sees the distribution's bcc.
PYTHON ?= /usr/bin/python3
BIN := .venv/bin

RUN_PACKAGES := python3-venv python3-bpfcc libbpf1
TEST_PACKAGES := $(RUN_PACKAGES) $(shell sed 's/\#.*//' tests/packages.txt)

# A lock is complete. Without --no-deps, pip 23.0 takes the newest release of a package that is
# needed with extras, and then refuses it.
INSTALL_LOCKED := $(BIN)/pip install --quiet --require-hashes --no-deps
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version=3.11 --generate-hashes \
	--custom-compile-command='make lock' $(UPGRADE)

# For `make dist`. IMAGE is the repository that the packaged chart pulls from.
DIST := dist
IMAGE := allocwatch
BASE := debian:12-slim

# Each file is a job of its own, since many of them mostly wait for a server.
INTEGRATION := $(sort $(wildcard tests/integration/test_*.py))
GUESTS := $(BIN)/pytest --durations=3 tests/vm
RELEASE_TEST := tests/cluster/test_upgrade.py

.PHONY: run test test-all setup check lint unit integration-test $(INTEGRATION)
.PHONY: kernel-test native-test native-idle native-busy
.PHONY: guest-test load-test guest-suites cluster-test release-test
.PHONY: lock dist
.PHONY: bench scorecard scorecard-services docs picture images guest-image test-packages platform-packages

run: .venv/.program  ## Watch this node, or run the demo where there is no kubelet
	@if grep -qsxE 'kubelet|kubelite|k3s(-server|-agent)?' /proc/[0-9]*/comm; \
	then exec $(BIN)/allocwatch top; else exec $(BIN)/allocwatch top --demo; fi

# The longest jobs start first. What measures a busy kernel runs by itself, on a quiet machine.
test: test-packages  ## Lint, unit and integration tests, this machine's kernel, and one guest
	$(MAKE) setup
	$(MAKE) --jobs=5 --output-sync native-idle unit guest-image integration-test lint
	$(MAKE) native-busy
	$(MAKE) guest-test

test-all: test  ## What .ci/run runs, and then guest-suites and release-test
	$(MAKE) cluster-test
	$(MAKE) load-test
	$(MAKE) guest-suites
	$(MAKE) release-test

setup: .venv/.tools  ## Leave the program at .venv/bin/allocwatch, with the tools to work on it

check: lint unit  ## The short loop, without root or a VM

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

unit: setup
	$(BIN)/pytest -q tests/unit

integration-test: $(INTEGRATION)  ## Installs, alert rules, and a real Prometheus

$(INTEGRATION): test-packages setup
	$(BIN)/pytest -q $@

kernel-test: platform-packages setup  ## This machine's kernel, then the others in QEMU
	$(BIN)/pytest --durations=8 tests/kernel tests/vm

native-test: test-packages setup  ## tests/kernel on this machine's kernel
	$(BIN)/pytest --durations=8 tests/kernel

native-idle: test-packages setup
	$(BIN)/pytest -q tests/kernel -m mostly_idle

native-busy: test-packages setup
	$(BIN)/pytest --durations=8 tests/kernel -m 'not mostly_idle'

guest-test: test-packages setup  ## The tests that only a guest can run, in one guest
	$(GUESTS) -k test_what_needs_a_guest

load-test: test-packages setup  ## The BPF programs load and count in each other guest
	$(GUESTS) -k test_the_programs_load

guest-suites: platform-packages setup  ## All that guest-test and load-test leave of tests/vm
	$(GUESTS) -k 'not test_what_needs_a_guest and not test_the_programs_load'

cluster-test: test-packages setup  ## The chart against a real kubelet and Prometheus
	$(BIN)/pytest --durations=8 tests/cluster --ignore=$(RELEASE_TEST)

release-test: test-packages setup  ## `make dist`, and an upgrade to it from a registry
	$(BIN)/pytest --durations=3 $(RELEASE_TEST)

bench: test-packages setup  ## Costs beside their baselines; half an hour on a quiet machine
	@tests/install-packages libbpf-tools gcc libc6-dev
	$(BIN)/python -m tests.bench

scorecard: test-packages setup  ## Staged incidents on a real node: named, missed, wrongly accused
	@tests/install-packages gcc libc6-dev stress-ng
	$(BIN)/python -m tests.scorecard run

scorecard-services: setup  ## What `why` says of real services, against their clients' latency
	@tests/install-packages nginx-light redis-server postgresql default-jdk-headless stress-ng
	$(BIN)/python -m tests.scorecard.services run

docs: setup  ## Regenerate the metric reference
	$(BIN)/python -m allocwatch.views.metrics docs/reference/metrics.md

picture: setup  ## Redraw docs/top.svg from the real demo; needs root
	$(BIN)/python docs/picture.py

lock: setup  ## Pin what pyproject.toml asks for; UPGRADE=--upgrade also takes newer versions
	$(BIN)/pip install --quiet uv
	$(COMPILE) pyproject.toml --extra=dev --group=build -o requirements/dev.txt
	$(COMPILE) pyproject.toml --constraints=requirements/dev.txt -o requirements/runtime.txt
	$(COMPILE) --group=build --constraints=requirements/dev.txt -o requirements/build.txt

dist: setup  ## The wheel, image, chart and SBOM, in dist/; needs buildah, helm and syft
	deploy/dist '$(DIST)' '$(IMAGE)' '$(BASE)'

images: guest-image  ## Fill the cache for every test
	$(BIN)/python -m tests.testbed.prepare

guest-image: test-packages setup
	$(BIN)/python -c 'from tests.testbed.guest_image import guest_image; guest_image()'
	$(BIN)/python -c 'from tests.testbed.emulator import emulator; emulator()'

test-packages:
	@tests/install-packages $(TEST_PACKAGES)

platform-packages: test-packages
	@tests/install-packages kmod cpio

.venv/.program: pyproject.toml requirements/runtime.txt requirements/build.txt
	@tests/install-packages $(RUN_PACKAGES)
	$(PYTHON) -m venv .venv
	$(INSTALL_LOCKED) -r requirements/runtime.txt -r requirements/build.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@

.venv/.tools: .venv/.program requirements/dev.txt
	$(INSTALL_LOCKED) -r requirements/dev.txt
	@touch $@
