# Each target does its own set-up. CONTRIBUTING.md lists the prerequisites.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c

CARGO ?= cargo
RUSTC ?= rustc
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/kproxy
PROFILE ?= lab
ARCHITECTURES ?= amd64 arm64
# What the test of the upgrade starts from.
RELEASE := 4cb2b728b0e4c33a3152b8bbcf38b3b252a8277e
RELEASED = $(abspath $(CACHE))/released/$(RELEASE)

HOST = $(shell $(RUSTC) --print host-tuple)
TARGET = $(HOST)
OUT = $(abspath $(or $(CARGO_TARGET_DIR),target))
PROGRAMS = $(OUT)/$(TARGET)/$(PROFILE)
CROSS_CC = $(subst -unknown,,$(patsubst %,%-gcc,$(filter-out $(HOST),$(TARGET))))
target-of = $(subst amd64,x86_64,$(subst arm64,aarch64,$(1)))-unknown-linux-gnu
IMAGE_PROGRAMS = $(ARCHITECTURES:%="$(OUT)/image/%")
# Only the lab needs root, so builds stay the user's own.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=PATH,LAB,LAB_CPUS,LAB_KUBERNETES,LAB_NETWORK,LAB_NODES,LAB_TOOLS,KPROXY_PROGRAMS,KPROXY_RELEASED)
IN_LAB = KPROXY_PROGRAMS="$(PROGRAMS)" $(if $(SUDO),CARGO_TARGET_$(shell tr a-z- A-Z_ <<<$(HOST))_RUNNER="$(SUDO)")
NATIVE_BENCHES = $(filter-out nodes services,$(shell sed -n '/^\[\[bench]]/{n;s/^name = "\(.*\)"/\1/p}' */Cargo.toml */*/Cargo.toml))

PACKAGES_test := etcd kubernetes-server=1.34.3 kubernetes-node=1.34.3 kubernetes-client=1.34.3 kubernetes-helm=4 \
	prometheus crane grpcurl python grpcio grpcio-tools
PACKAGES_lint := kubernetes-helm=4 shellcheck=0.11 ruff=0.16 mypy=1.20 buf=1.66 cargo-deny=0.19 actionlint
PACKAGES_image := crane
PACKAGES_release := crane kubernetes-helm=4
PACKAGES_chart := kubernetes-helm=4
with = PATH="$(CACHE)/$(1)/bin:$$PATH"
need = hash $(1) 2>/dev/null || { echo "$(1) is missing: $(2)" >&2; exit 1; }

# Benchmarks must not run side by side.
.NOTPARALLEL:
.PHONY: help demo test e2e bench bench-native bench-nodes bench-services lint image release manifests programs image-programs released toolchain lab-tools

help: ## List the targets
	@sed -n 's/^\([a-z0-9]*\):.*## /\1\t/p' Makefile | expand -t 12

demo: lab-tools programs ## Show kproxy on two real nodes, and leave them running
	@$(SUDO) tests/lab/demo "$(PROGRAMS)"

test: toolchain tools-test ## Run every test that needs no root and no virtual machine
	$(CARGO) build --locked --workspace --bins --tests
	$(call with,test) $(CARGO) test --locked --workspace --no-fail-fast

e2e: lab-tools programs ## Run the tests on real nodes: all, TESTS=core, or TESTS="name ..."
	chosen=$$($(CARGO) test --locked --workspace --test e2e -- --list $(TESTS)); \
		if grep -q '^upgrade::' <<<"$$chosen"; then $(MAKE) released; fi
	KPROXY_RELEASED="$(RELEASED)" $(IN_LAB) $(CARGO) test --locked --workspace --test e2e -- --test-threads 1 --nocapture $(TESTS)

bench: $(if $(BENCH),$(or $(addprefix bench-,$(filter nodes services,$(BENCH))),bench-native),bench-native bench-services bench-nodes) ## Run every benchmark, or BENCH=name with ARGS="..."

bench-native: PROFILE = release
bench-native: tools-test programs
	KPROXY_PROGRAMS="$(PROGRAMS)" $(call with,test) $(CARGO) bench --locked --workspace $(addprefix --bench ,$(or $(BENCH),$(NATIVE_BENCHES))) -- $(ARGS)

# Only the programs on the nodes are measured, so what drives them need not be optimised.
bench-nodes: PROFILE = release
bench-nodes: lab-tools programs
	$(IN_LAB) $(CARGO) bench --locked --profile dev --workspace --bench nodes -- $(ARGS)

bench-services: PROFILE = release
bench-services: tools-test programs
	$(IN_LAB) PATH="$(CACHE)/test/bin:$$PATH:/usr/sbin" $(CARGO) bench --locked --profile dev --workspace --bench services -- $(ARGS)

lint: toolchain tools-lint ## Check formatting, lints, licences and generated files
	@.ci/fetch-promtool "$(CACHE)/lint/bin"
	$(call with,lint) CARGO="$(CARGO)" .ci/lint

image release: PROFILE = release
image: $(if $(IMAGE),tools-image image-programs) ## Build the image and push it: IMAGE=registry.example.com/kproxy:0.1.0
	@$(if $(IMAGE),,echo "say where to push: make image IMAGE=registry.example.com/kproxy:0.1.0" >&2; exit 2)
	$(call with,image) deploy/image/push $(IMAGE_PROGRAMS) "$(IMAGE)"

release: $(if $(and $(IMAGE),$(URL)),tools-release image-programs) ## Push IMAGE, and put in target/dist the files to serve at URL
	@$(if $(and $(IMAGE),$(URL)),,echo "say where it goes: make release IMAGE=registry.example.com/kproxy:0.1.0 URL=https://example.com/v0.1.0" >&2; exit 2)
	rm -rf "$(OUT)/dist"
	$(call with,release) deploy/release/package "$(IMAGE)" "$(URL)" "$(OUT)/dist" $(IMAGE_PROGRAMS)

manifests: tools-chart ## Generate deploy/manifests from the chart
	$(call with,chart) deploy/manifests/render >deploy/manifests/kproxy.yaml

# With --target, the flag reaches the programs and not the build scripts and macros, which cannot be static.
programs: toolchain
	RUSTFLAGS="-C target-feature=+crt-static" $(CARGO) build --locked --profile $(PROFILE) --target $(TARGET) \
		$(CROSS_CC:%=--config 'target.$(TARGET).linker="%"') -p kproxy-agent -p kproxyctl -p kproxy-gate

# A missing compiler shows before the first build, which takes minutes.
image-programs: $(ARCHITECTURES:%=toolchain-%) $(ARCHITECTURES:%=programs-%)

toolchain-%: TARGET = $(call target-of,$*)
toolchain-%: toolchain
	@$(if $(filter amd64 arm64,$*),,echo "no image is made for $*: choose amd64, arm64 or both" >&2; exit 2)
	@$(if $(CROSS_CC),$(call need,$(CROSS_CC),install Debian's crossbuild-essential-$*; or set ARCHITECTURES without $*))
	@[ -d "$$($(RUSTC) --print target-libdir --target $(TARGET))" ] || rustup target add $(TARGET)

programs-%: TARGET = $(call target-of,$*)
programs-%:
	@$(MAKE) --no-print-directory programs TARGET=$(TARGET) PROFILE=$(PROFILE)
	install -D -t "$(OUT)/image/$*" "$(PROGRAMS)"/{kproxy-agent,kproxyctl,kproxy-gate}

released: toolchain
	@CARGO="$(CARGO)" tests/lab/build-release $(RELEASE) "$(RELEASED)"

toolchain:
	@$(call need,$(firstword $(CARGO)),install Rust 1.95 or later from https://rustup.rs)
	@$(call need,cc,install a C compiler such as Debian's build-essential)

lab-tools: toolchain
	@$(if $(SUDO),$(call need,sudo,the lab needs root))
	@$(SUDO) tests/lab/lab install

tools-%:
	@tests/conda-env "$(CACHE)/$*" $(PACKAGES_$*)
