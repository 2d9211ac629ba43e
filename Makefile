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
# This benchmark runs in simulated time, which only a test has.
NIGHT := $(CARGO_TEST) --lib -- --ignored --nocapture night::benchmark
OFFLINE_TESTS := $(basename $(notdir $(wildcard tests/*.rs))) formats fuzz models
ARM64 := aarch64-unknown-linux-gnu
MAN_FROM_DOCS := awk -f man/from-markdown.awk docs/configuration.md
# Packed relocations save half a megabyte. They need glibc 2.36 at the build, so they are not in Cargo.toml.
SMALL := -C link-arg=-Wl,-z,pack-relative-relocs
OPTIMIZED := opt-level=3 debug-assertions=false overflow-checks=true incremental=false
DENY := $(or $(REBOOTD_LAB_CACHE),/var/cache/rebootd-lab)/cargo-deny/bin/cargo-deny
SUDO := $(if $(DESTDIR)$(filter 0,$(shell id -u)),,sudo)

.PHONY: build install dist demo demo-canary recording test test-all lint generated lab in-machines not-in-machines in-containers shutdown-on-rbd short-soaks run-demo from-git formats bench soak simulate fuzz mutants

build:
	$(SETUP) build
	cargo rustc --locked --release --bin rebootd -- $(SMALL)

install: build
	$(SUDO) packaging/stage.sh '$(DESTDIR)' $(BUILT)/release/rebootd

# For arm64 too, after `rustup target add aarch64-unknown-linux-gnu`.
dist: build
	$(SETUP) dist
	rm -rf dist
	packaging/dist.sh dist $(firstword $(subst -, ,$(CARGO_BUILD_TARGET))) $(BUILT)/release/rebootd
ifneq ($(and $(filter-out $(ARM64),$(CARGO_BUILD_TARGET)),$(wildcard $(shell rustc --print sysroot)/lib/rustlib/$(ARM64))),)
	$(SETUP) arm64
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
		cargo rustc --locked --release --bin rebootd --target $(ARM64) -- $(SMALL)
	packaging/dist.sh dist aarch64 $(CARGO_TARGET_DIR)/$(ARM64)/release/rebootd $(BUILT)/release/rebootd
endif

demo: lab
	$(SANDBOX) $(BUILT)/debug/examples/demo

# An ordered rollout, from a workstation. `LOCK=kubernetes` keeps the lock in the Kubernetes API.
demo-canary: lab
	$(SANDBOX) $(BUILT)/debug/examples/canary $(LOCK)

recording: lab
	integration/scripts/record.sh $(SANDBOX) $(BUILT)/debug/examples/canary kubernetes >$(BUILT)/rollout.svg
	mv $(BUILT)/rollout.svg docs/rollout.svg

# `make test ONLY=drain` runs the tests with that word in their names.
test: lab
	$(SETUP) servers updaters databases browser machines dist
	$(MAKE) not-in-machines PICK='$(ONLY)' LONG_RUNS='shutdown-on-rbd run-demo'

# A virtual machine keeps one core busy while the other tests mostly wait, so the two kinds run side by side.
test-all: lab build from-git
	$(SETUP) servers updaters databases browser zincati registry machines uefi dist
	$(MAKE) --jobs=2 --keep-going in-machines not-in-machines PICK='--include-ignored --skip night::benchmark $(ONLY)' \
		LONG_RUNS='run-demo canary-on-etcd canary-on-kubernetes'

# An emulated processor would take minutes to unpack an image of the unoptimized binary.
in-machines:
	REBOOTD_LAB_PREFER=$(BUILT)/release $(CARGO_TEST) --test machines -- --test-threads=1 $(PICK)

not-in-machines:
	$(CARGO_TEST) --lib $(addprefix --test ,$(OFFLINE_TESTS)) --no-fail-fast -- $(PICK)
	$(MAKE) --jobs=2 --output-sync in-containers $(if $(ONLY),,$(LONG_RUNS)) short-soaks

in-containers:
	$(CARGO_TEST) --test lab -- --test-threads=6 $(PICK)

# The one test in a virtual machine that every run has.
shutdown-on-rbd:
	$(CARGO_TEST) --test machines -- --exact rbd::with_the_unit_the_host_reboots_and_nothing_is_lost

short-soaks:
	$(CARGO_TEST) --test soak -- $(PICK)

run-demo:
	$(SANDBOX) $(BUILT)/debug/examples/demo

canary-on-%:
	$(SANDBOX) $(BUILT)/debug/examples/canary $*

# The last commit, as `cargo install` builds it for a user: with none of the flags above.
from-git:
	env -u RUSTFLAGS -u CARGO_BUILD_TARGET cargo install --debug --force --locked --git file://$(CURDIR) rebootd --root $(BUILT)/debug/from-git

# Records what a release stores, for the tests of upgrades: `make formats RELEASE=0.2.0`.
formats: lab
	for store in etcd kubernetes; do $(SANDBOX) $(BUILT)/debug/examples/record_formats tests/formats/$(RELEASE) $$store; done

# `make bench ONLY=drain` runs one.
bench: lab build
	$(SETUP) servers
	cargo build --locked --release --features bench --bin rebootd-bench
	$(if $(ONLY),$(if $(filter night,$(ONLY)),$(NIGHT)),$(NIGHT))
	ulimit -n $$(ulimit -Hn); REBOOTD_LAB_PREFER=$(BUILT)/release $(SANDBOX) $(BUILT)/debug/examples/bench $(ONLY)

soak: lab build
	REBOOTD_LAB_PREFER=$(BUILT)/release SOAK_REBOOTS=$${SOAK_REBOOTS:-2000} $(CARGO_TEST) --test soak -- \
		--include-ignored --nocapture --test-threads=1 $(ONLY)

# The simulator, the exhaustive search and the property tests, optimized and at length.
simulate:
	SIM_SEEDS=$${SIM_SEEDS:-1000000} SEARCH_FAULTS=$${SEARCH_FAULTS:-2} PROPTEST_CASES=$${PROPTEST_CASES:-100000} \
		$(CARGO_TEST) $(addprefix --config profile.dev.package.rebootd-policy.,$(OPTIMIZED)) --lib --test models --test fuzz -- --include-ignored --skip night::benchmark --nocapture $(ONLY)

# The corpus grows from run to run. An input that fails is left beside it.
fuzz:
	$(SETUP) build
	RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/tests/fuzz/instrument.sh \
		cargo build --locked --workspace --features fuzz,libfuzzer-sys/link_libfuzzer --bin rebootd-fuzz \
		--config profile.dev.package.libfuzzer-sys.opt-level=2
	mkdir -p $(BUILT)/fuzz/corpus
	TMPDIR=/run $(SANDBOX) $(BUILT)/debug/rebootd-fuzz $(BUILT)/fuzz/corpus \
		-artifact_prefix=$(BUILT)/fuzz/ -max_total_time=$${FUZZ_SECONDS:-600} -timeout=10

# Changes the policy in small ways, and lists the changes that no unit test notices. `SHARD=0/50` tries every 50th.
# The simulator and the search are left out, as they would add a minute to each.
mutants:
	env -u RUSTFLAGS -u CARGO_BUILD_TARGET cargo install --debug --locked cargo-mutants --root $(BUILT)/mutants
	env -u CARGO_TARGET_DIR $(BUILT)/mutants/bin/cargo-mutants mutants --package rebootd-policy --exclude '**/samples.rs' \
		--output $(BUILT)/mutants --jobs=$$(nproc) --shard $(or $(SHARD),0/1) --sharding round-robin --cargo-arg=--lib

lint:
	$(SETUP) build lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --all-features -- --deny warnings
	cargo check --locked --workspace --all-targets --all-features
	$(DENY) check licenses bans sources
	if timeout 1m $(DENY) fetch db; then $(DENY) check advisories; else echo 'NOT CHECKED: advisories, as their database is out of reach'; fi
	shellcheck .ci/run conf/hooks/*.sh integration/scripts/*.sh integration/scripts/*/*.sh packaging/*.sh packaging/deb/p* tests/fuzz/*.sh
	mandoc -T lint -W error man/*.[158]
	$(MAN_FROM_DOCS) | diff - man/rebootd.toml.5

# Files that are made from others, and kept for people to read.
generated: PROVISION = $(BUILT)/debug/rebootd provision --config conf/minimal.toml --url https://example.com/rebootd \
	--sha512 $(shell printf '%0128d' 0)
generated:
	REBOOTD_REGENERATE=1 cargo test --locked --workspace --lib generated_
	$(MAN_FROM_DOCS) >man/rebootd.toml.5
	cargo build --locked --workspace
	$(PROVISION) --format butane >conf/flatcar.bu
	$(PROVISION) --format ignition >conf/flatcar.ign

lab:
	$(SETUP) build
	cargo build --locked --workspace --all-targets
	$(SETUP) containers
