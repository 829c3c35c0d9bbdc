# Build output and downloads live outside the checkout, so that a fresh clone starts warm.
DEV_CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/dynocap-dev
export CARGO_TARGET_DIR ?= $(DEV_CACHE)/target
export DYNOCAP_CACHE ?= $(DEV_CACHE)/cache
# deploy/setup.sh installs a program here only if the system's is missing or too old, so these come first.
export PATH := $(DEV_CACHE)/git/bin:$(DEV_CACHE)/node/bin:$(HOME)/.cargo/bin:$(PATH):$(DEV_CACHE)/bin:$(DEV_CACHE)/tools/bin:$(DEV_CACHE)/grpc-tools/bin
# Apple's make looks up a simple command without the exported PATH, unless the shell is a custom one.
SHELL := /usr/bin/env sh

.PHONY: demo example-recordings test lint lint-js check-macos test-arm64 bench soak install package check-package release setup setup-test checkout

# Clones this repository into a microVM, edits it there, and brings the patch back. Then replays
# the example dyno with Claude Code.
# The unoptimised build takes a third of the time, and the guest agent is optimised in both.
demo: checkout
	deploy/setup.sh demo
	cargo build --locked --package dynocap
	deploy/sign.sh "$(CARGO_TARGET_DIR)/debug/dynocapd"
	deploy/demo.sh "$(CARGO_TARGET_DIR)/debug" "$(DEV_CACHE)/demo-harness/node_modules/.bin"

# Records the examples again, against a scripted model.
example-recordings: setup-test release-tools
	"$(CARGO_TARGET_DIR)/release/record-examples" examples

# Builds the programs of the last release from its commit.
RELEASED := $(DEV_CACHE)/release-0.2.0
.PHONY: released-programs
released-programs: setup
	mkdir -p "$(RELEASED)"
	git archive 1bac717 | tar -x -C "$(RELEASED)"
	cd "$(RELEASED)" && CARGO_TARGET_DIR=target cargo build --locked --release --package dynocap
	deploy/sign.sh "$(RELEASED)/target/release/dynocapd"

# Makes tests/released/0.2.0.tar.xz again.
.PHONY: released-data
released-data: setup-test released-programs
	tests/released/make.sh "$(RELEASED)/target/release" tests/released/0.2.0.tar.xz

test: setup-test checkout
	cargo build --locked --workspace --all-targets
	deploy/sign.sh "$(CARGO_TARGET_DIR)/debug/dynocapd"
	deploy/with-namespaces.sh cargo test --locked --workspace --no-fail-fast

lint: setup-test checkout lint-js lint-api lint-sdks lint-shell docs
	cargo fmt --check
	"$(DEV_CACHE)/actionlint/bin/actionlint" .github/workflows/*.yml
	"$(DEV_CACHE)/machete/bin/cargo-machete"
	cargo clippy --locked --workspace --all-targets -- -D warnings

# The SDK, its loader and the example dynos.
lint-js: JS_TOOLS := $(DEV_CACHE)/js-tools/node_modules
lint-js: setup-test
	"$(JS_TOOLS)/.bin/oxlint" --deny-warnings runner/js examples/.agents examples/skills
	"$(JS_TOOLS)/.bin/tsc" -p runner/js --typeRoots "$(JS_TOOLS)/@types"

.PHONY: lint-api api-baseline
lint-api: setup-test
	buf lint proto
	buf lint guest-agent/protocol
	buf breaking proto --against proto/released.binpb
	deploy/lint-examples.sh

.PHONY: lint-sdks
lint-sdks: setup-test
	deploy/lint-sdks.sh

.PHONY: lint-shell
lint-shell:
	deploy/setup.sh shell
	"$(DEV_CACHE)/shellcheck/bin/shellcheck" --external-sources deploy/*.sh

# Builds the manual as a site in dist/docs, and checks its links.
.PHONY: docs
docs:
	deploy/setup.sh docs
	PATH="$(DEV_CACHE)/docs-tools/bin:$$PATH" deploy/build-docs.sh dist/docs

# Run this for a release: from then on, `make lint` refuses to break what the API has now.
api-baseline: setup-test
	buf build proto --path proto/dynocap/v1 --exclude-source-info --output proto/released.binpb

# A small real model drives Pi through one job, which is recorded and then replayed.
.PHONY: test-model
test-model: setup-test checkout
	deploy/setup.sh model
	cargo build --locked --workspace --all-targets
	deploy/sign.sh "$(CARGO_TARGET_DIR)/debug/dynocapd"
	"$(CARGO_TARGET_DIR)/debug/test-model"

# Real projects install, build and test in sandboxes. `CASES="pnpm uv"` runs only those.
# DYNOCAP_BACKEND=namespace runs them without VMs.
.PHONY: test-projects
test-projects: setup-test checkout
	cargo build --locked --workspace --all-targets
	deploy/sign.sh "$(CARGO_TARGET_DIR)/debug/dynocapd"
	deploy/with-namespaces.sh "$(CARGO_TARGET_DIR)/debug/test-projects" $(CASES)

# Inspect's self-check and a task with tools, and Harbor's oracle, on a Debian image.
# `CASES=harbor` runs only the tests whose names match.
.PHONY: test-providers
test-providers: setup-test checkout
	deploy/setup.sh providers
	cargo build --locked --workspace --all-targets
	deploy/sign.sh "$(CARGO_TARGET_DIR)/debug/dynocapd"
	deploy/with-namespaces.sh "$(CARGO_TARGET_DIR)/debug/test-providers" $(CASES)

# Opens the pages of a run of 1,000 jobs in both browsers.
.PHONY: test-large-run
test-large-run: setup-test checkout
	cargo build --locked --workspace --all-targets
	deploy/with-namespaces.sh cargo test --locked --workspace --test blackbox -- --ignored dynobox::browsers::

check-macos: checkout
	deploy/setup.sh cross
	deploy/check-macos.sh

test-arm64: setup-test checkout
	deploy/setup.sh arm64
	deploy/test-arm64.sh

# `make bench ROWS="start diff"` measures only those rows. Only `demo-job` needs the last release.
bench: setup-test release-tools $(foreach row,$(or $(ROWS),demo-job),$(if $(findstring $(row),demo-job),released-programs))
	deploy/with-namespaces.sh "$(CARGO_TARGET_DIR)/release/bench" $(ROWS)

# `make soak KILLS=50 SEED=7` repeats a run. DYNOCAP_BACKEND=namespace runs it without VMs.
soak: release-tools
	deploy/with-namespaces.sh "$(CARGO_TARGET_DIR)/release/soak" $(or $(KILLS),200) $(SEED)

install: setup checkout
	cargo install --locked --path cli
	deploy/sign.sh "$(or $(CARGO_HOME),$(HOME)/.cargo)/bin/dynocapd"

package: release
	deploy/setup.sh package
	deploy/package.sh "$(CARGO_TARGET_DIR)/release"

check-package: setup-test package
	deploy/check-package.sh

# `make demo` from a fresh clone in a clean Debian 13, and then the release archive with no apt sources.
.PHONY: test-hosts
test-hosts: package
	deploy/setup.sh hosts
	deploy/test-hosts.sh

release: setup checkout
	cargo build --locked --release --package dynocap
	deploy/sign.sh "$(CARGO_TARGET_DIR)/release/dynocapd"

# The benchmarks, the soak and the recorder of examples, beside the programs that they drive.
.PHONY: release-tools
release-tools: setup checkout
	cargo build --locked --release --package dynocap --package dynocap-tests
	deploy/sign.sh "$(CARGO_TARGET_DIR)/release/dynocapd"

setup:
	deploy/setup.sh

setup-test:
	deploy/setup.sh test

# Cargo trusts file times, so it would take another checkout's newer output for this one's.
checkout:
	@mkdir -p "$(DEV_CACHE)"
	@[ "$$(cat "$(DEV_CACHE)/checkout" 2>/dev/null)" = "$(CURDIR)" ] || { \
	    find . -name .git -prune -o -name target -prune -o -type f -exec touch {} + && \
	    echo "$(CURDIR)" > "$(DEV_CACHE)/checkout"; }
