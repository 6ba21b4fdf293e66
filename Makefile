# Each target installs the Debian packages that it needs and the machine lacks.

CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
VERSION := $(shell sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)

IMAGE ?= localhost/berth:$(VERSION)
SUITE ?= cpu
# Node.js tools put a NODE in the environment, so only the command line counts.
NODE_OPTION := $(if $(filter command line,$(origin NODE)),$(if $(NODE),--node $(NODE)))

IMAGE_TAR := $(TARGET)/berth-image.tar
HARNESS := BERTH_RELEASED=$(abspath $(TARGET)/released) BERTH_DIST=$(abspath $(TARGET)/dist) \
	$(TARGET)/debug/examples/berth-e2e --image $(IMAGE_TAR) --berth $(TARGET)/release/berth --runs $(TARGET)/e2e
# Few suites need the foreign device plugin and DRA driver, with their gRPC stack, or the simulated nodes.
HARNESS_FEATURES := --no-default-features $(if $(filter devices alignment,$(SUITE)),--features foreign-plugin) \
	$(if $(filter cluster,$(SUITE)),--features fleet)
SHELL_SCRIPTS := .ci/run deploy/build-image $(wildcard scripts/* e2e/scripts/* e2e/workload/*)

BUILD_PACKAGES := gcc libc6-dev libhwloc-dev libudev-dev pkg-config
GUEST_PACKAGES := busybox-static ca-certificates curl debian-archive-keyring e2fsprogs mmdebstrap mount \
	openssh-client openssl qemu-system-x86

.PHONY: help test compat soak fuzz lint manifest bench gate image dist released demo e2e e2e-all e2e-node harness build-packages
# apt allows one installer at a time, and a guest wants the machine to itself.
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "make %-9s %s\n", $$1, $$2 }' Makefile

test: build-packages ## Run the unit, property and socket-level tests; needs no guest
	$(CARGO) test --locked --workspace

compat: build-packages ## Build the last release's binary and fuzz targets, and run its engine tests, on today's libraries
	scripts/check-compat

soak: build-packages ## Simulate a faulty node [STEPS=10000000], or replay one run [SEED=number]
	SOAK_STEPS=$(or $(STEPS),10000000) $(if $(SEED),SOAK_SEED=$(SEED)) \
		$(CARGO) test --locked --release --package berth-engine --test simulation -- --nocapture promises_hold
	$(if $(SEED),,SOAK_FACTOR=100 $(CARGO) test --locked --release --package berth-isolation simulation)

fuzz: build-packages ## Fuzz the parsers [SECONDS=60]
	scripts/fuzz $(or $(SECONDS),60)

lint: build-packages ## Run rustfmt, clippy and shellcheck, and check the chart and manifests
	@scripts/install-packages ca-certificates curl shellcheck
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- --deny warnings
	shellcheck $(SHELL_SCRIPTS)
	scripts/lint-chart $(VERSION)

manifest: ## Generate the plain manifests in deploy/ from the chart
	scripts/render-manifests deploy

bench: gate ## Measure admission, the daemon, the scheduler and the gate; see docs/performance.md
	$(CARGO) bench --locked --package berth-engine --bench admission
	$(CARGO) bench --locked --package berth --bench daemon
	$(CARGO) bench --locked --package berth --bench scheduler
	$(MAKE) e2e SUITE=cluster CASE=throughput
	@# Cargo is about to put a dynamically linked gate in the static one's place.
	cp $(TARGET)/release/berth-gate $(TARGET)/berth-gate
	BERTH_GATE=$(abspath $(TARGET)/berth-gate) $(CARGO) bench --locked --package berth-gate --bench gate

gate: build-packages ## Build strict mode's gate as a static binary
	$(CARGO) rustc --locked --release --package berth-gate --features binary --bin berth-gate \
		-- --codegen target-feature=+crt-static

image: gate ## Build the container image as a tar file [IMAGE=name:tag]
	$(CARGO) build --locked --release --package berth
	deploy/build-image $(TARGET)/release/berth $(IMAGE) $(IMAGE_TAR)

dist: image ## Build the image, the chart's archive and the command, with checksums, in target/dist
	scripts/make-dist $(VERSION) $(TARGET)/release/berth $(IMAGE_TAR) $(TARGET)/dist

# The last release's image and chart. In a shared target folder, cargo would take its crates for today's.
released: build-packages
	scripts/export-release $(TARGET)/released/source
	$(CARGO) build --locked --release --package berth \
		--manifest-path $(TARGET)/released/source/Cargo.toml --target-dir $(TARGET)/released
	deploy/build-image $(TARGET)/released/release/berth localhost/berth:released $(TARGET)/released/image.tar
	ln -sfn source/deploy/chart $(TARGET)/released/chart

demo: image harness ## Boot a node, install berth, and show which pod gets which CPUs [NODE=kind]
	$(HARNESS) demo $(NODE_OPTION)

e2e: $(if $(filter upgrade,$(SUITE)),released dist) image harness ## Run a suite on a real node [SUITE=cpu] [CASE=name] [REUSE=1] [NODE=kind]
	$(HARNESS) test $(SUITE) $(CASE) $(NODE_OPTION) $(if $(REUSE),--reuse)

e2e-all: HARNESS_FEATURES := --all-features
e2e-all: released dist harness ## Run every suite, and print one table
	e2e/scripts/run-all $(TARGET)/e2e env $(HARNESS)

e2e-node: harness ## Keep a node up for `make e2e REUSE=1` [SUITE=cpu] [NODE=kind]
	$(HARNESS) up $(SUITE) $(NODE_OPTION)

harness: build-packages
	@scripts/install-packages $(GUEST_PACKAGES)
	$(CARGO) build --locked --package berth-e2e --examples $(HARNESS_FEATURES)

build-packages:
	@scripts/install-packages $(BUILD_PACKAGES)
