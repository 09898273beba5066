# Each target installs what it lacks.
export PATH := $(PATH):$(HOME)/.cargo/bin
PREFIX ?= $(or $(CARGO_HOME),$(HOME)/.cargo)

.PHONY: run test image plugin bench fuzz validate generate

run:
	@scripts/install.sh build
	cargo build --locked --release --package podpmu-agent
	@scripts/demo.sh

# TIERS="lint unit" runs only those; scripts/test.sh lists them.
test:
	@scripts/test.sh $(TIERS)

image:
	@scripts/install.sh build image
	cargo build --locked --release --package podpmu-agent --package podpmu-operator
	@image/pack.sh "$${CARGO_TARGET_DIR:-target}/release" target/image/podpmu.tar

# Into PREFIX/bin. kubectl runs the link to complete a command line.
plugin:
	@scripts/install.sh rust
	cargo install --locked --path cli --root "$(PREFIX)"
	ln -sf kubectl-podpmu "$(PREFIX)/bin/kubectl_complete-podpmu"

bench:
	@scripts/bench.sh $(ARGS)

fuzz:
	@scripts/fuzz.sh $(ARGS)

validate:
	@scripts/validate.sh $(ARGS)

generate:
	@scripts/install.sh build
	cargo run --locked --quiet --package podpmu-crds --example generate
	cargo run --locked --quiet --package podpmu-agent --example reference > target/metric-reference.md
	mv target/metric-reference.md docs/
	tests/lab/dashboards.sh generate
