# Each target installs what it needs, and says so first. The lab needs root, which it gets with sudo.

# One static build serves the tests and the lab's hosts. Naming the target keeps the flag off build scripts.
export CARGO_TARGET_DIR ?= $(HOME)/.cache/rebootd/target
export CARGO_BUILD_TARGET ?= $(shell rustc --print host-tuple)
export RUSTFLAGS := -C target-feature=+crt-static

SETUP := integration/scripts/setup.sh
SANDBOX := $(CURDIR)/integration/scripts/sandbox.sh
BUILT := $(CARGO_TARGET_DIR)/$(CARGO_BUILD_TARGET)
# Every test binary runs in the sandbox, so that none can touch this machine.
CARGO_TEST := cargo --config 'target.$(CARGO_BUILD_TARGET).runner="$(SANDBOX)"' test --locked --workspace
SUDO := $(if $(DESTDIR)$(filter 0,$(shell id -u)),,sudo)

.PHONY: build install demo test test-all lint lab

build:
	$(SETUP) build
	cargo build --locked --release

install: build
	$(SUDO) install -D $(BUILT)/release/rebootd $(DESTDIR)/usr/bin/rebootd
	$(SUDO) install -D -m 644 -t $(DESTDIR)/usr/lib/systemd/system systemd/*.service

demo: lab
	$(SANDBOX) $(BUILT)/debug/examples/demo

# `make test ONLY=drain` runs the tests with that word in their names.
test test-all: lab
	$(SETUP) machines
	$(CARGO_TEST) --tests --no-fail-fast -- --test-threads=3 $(if $(filter test-all,$@),--include-ignored) $(ONLY)
	$(if $(ONLY),,$(SANDBOX) $(BUILT)/debug/examples/demo)

lint:
	$(SETUP) build lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	cargo check --locked
	shellcheck .ci/run integration/scripts/*.sh

lab:
	$(SETUP) build containers
	cargo build --locked --workspace --all-targets
