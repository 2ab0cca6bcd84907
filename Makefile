# `make demo` and `make test` install the system packages they lack.

GO ?= go
VERSION ?= $(shell git describe --always --dirty --abbrev=12 2>/dev/null)
LINT_VERSION := v2.15.0
LINT := .tools/golangci-lint-$(LINT_VERSION)/golangci-lint
PROMTOOL := .tools/promtool

# The tests make network namespaces, so they run as root; the compiler does not.
GO_TEST = MLX5SIM_BIN_DIR=$(CURDIR)/bin $(GO) test -count=1 -exec $(CURDIR)/scripts/run-test

.PHONY: compat build build-race demo test test-race test-kernel test-qemu test-upgrade lint test-newest-verbs soak soak-race fuzz bench bench-delays replay clean

build:
	@scripts/install-packages build
	$(GO) build -ldflags '-X main.version=$(VERSION)' -o bin/ ./cmd/rdmatap ./cmd/mlx5sim
	CGO_ENABLED=0 $(GO) build -ldflags '-s -X main.version=$(VERSION)' -o bin/ ./cmd/rdmatap-cni
	bin/mlx5sim build-shim bin/libmlx5sim-shim.so

demo: build
	@scripts/install-packages demo
	@scripts/as-root --or-user-namespace bin/mlx5sim demo

# go test starts packages in the order given, and each only once. The longest come
# first, so that none of them is left to run alone at the end. The timeout allows for a busy machine.
SUITE = -p 2 -parallel 4 -timeout 1h ./test/integration/faults ./test/integration/traffic ./test/... ./...

test: build $(PROMTOOL)
	@scripts/install-packages test
	$(GO_TEST) $(SUITE)
	GOARCH=arm64 CGO_ENABLED=0 $(GO) test -count=1 -exec qemu-aarch64 ./rings
	GOARCH=arm64 CGO_ENABLED=0 $(GO) test -count=1 -exec qemu-aarch64 -run Checksum ./internal/offload

# bin/race is bin with an rdmatap that has the race detector. A report of it fails the test.
RACE_TEST = MLX5SIM_RACE=1 $(subst /bin ,/bin/race ,$(GO_TEST))
CONCURRENT_PACKAGES := $(addprefix ./bridge/internal/,eventlog heartbeat pump worker) ./netlinkwatch \
	$(addprefix ./internal/,control daemon endpoint/vhostuser log/logqueue linux/routing linux/tapns)

build-race: build
	$(GO) build -race -ldflags '-X main.version=$(VERSION)' -o bin/race/ ./cmd/rdmatap
	cp -f bin/mlx5sim bin/libmlx5sim-shim.so bin/rdmatap-cni bin/race/

test-race: build-race
	@scripts/install-packages test
	GORACE=atexit_sleep_ms=0 $(GO_TEST) -race -vet=off -p 2 -parallel 4 $(CONCURRENT_PACKAGES)
	$(RACE_TEST) -parallel 4 ./test/operations -run 'TestChangesUnderTraffic|TestReplacementRefusesNoClient|TestServeRuns|TestServeBrings|TestTraceGoesOn'
	$(RACE_TEST) -parallel 4 ./test/integration/faults -run 'Test(Queue|Device)Faults/in-serve/(send_error|receive_CQ|port_flap|firmware_reset)'
	$(RACE_TEST) -parallel 4 ./test/integration/vhostuser -run '(TestAHandOver|TestSet)LosesNothing/in-serve|TestATruncatedFile'

# The suite on Linux's own mlx5 drivers, once for each of KERNELS: 5.10, 6.1, 6.12, newest, or the absolute path of a vmlinuz.
KERNELS ?= 6.12
test-kernel: build
	@scripts/install-packages test-kernel
	for kernel in $(KERNELS); do \
		KERNEL=$$kernel MLX5SIM_BIN_DIR=$(CURDIR)/bin $(GO) test -count=1 -tags kernel -timeout 60m -v -run '$(RUN)' ./test/kernel || exit; \
	done

# Linux guests on vhost-user NICs, under QEMU and libvirt.
test-qemu: build
	@scripts/install-packages test-qemu
	$(GO_TEST) -tags qemu -parallel 2 -timeout 40m -v -run '$(RUN)' ./test/qemu

lint: $(LINT)
	@scripts/install-packages build
	$(LINT) run --build-tags compat,packages,podman5,kubernetes,kernel,docker,qemu,upgrade ./...
	$(GO) vet -tags kernel ./...
	GOARCH=arm64 CGO_ENABLED=0 $(GO) vet ./rings ./internal/offload

# Every release's commit, oldest first. What any of them has stored or promised on the command
# line must still work. Only the last one's examples and running daemons must.
RELEASES := f53220f 3fcff7e
LAST_RELEASE := .tools/releases/$(lastword $(RELEASES))

# A file that is named on its own is compiled against this module, not the one that it lies in.
compat: build $(RELEASES:%=.tools/releases/%/bin/rdmatap) $(LAST_RELEASE)/bin/rdmatap-cni
	@scripts/install-packages compat
	$(GO) test -c -o /dev/null $(LAST_RELEASE)/bridge/example_test.go
	$(GO) test -c -o /dev/null $(LAST_RELEASE)/mlx5/example_test.go
	RELEASES='$(RELEASES)' $(GO_TEST) -tags compat -parallel 4 ./test/compat

need_release = git cat-file -e '$*^{commit}' || { \
	echo "release $* is not in this checkout's history: run 'git fetch --unshallow', or make a full clone" >&2; exit 1; }

.tools/releases/%/bin/rdmatap:
	@scripts/install-packages compat
	@$(need_release)
	mkdir -p .tools/releases/$*
	git archive $* | tar -xC .tools/releases/$*
	cd .tools/releases/$* && $(GO) build -buildvcs=false -o bin/ ./cmd/rdmatap

$(LAST_RELEASE)/bin/rdmatap-cni: $(LAST_RELEASE)/bin/rdmatap
	cd $(LAST_RELEASE) && CGO_ENABLED=0 $(GO) build -buildvcs=false -o bin/ ./cmd/rdmatap-cni

$(PROMTOOL):
	scripts/unpack-promtool $@

$(LINT):
	GOBIN=$(CURDIR)/$(@D) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

# The suite again, with conda-forge's rdma-core in place of the system's. perftest and
# testpmd link further providers, each of which works only with its own libibverbs.
VERBS_LIBRARIES := ibverbs* mlx5* mlx4* efa* mana* nl*
test-newest-verbs: build $(PROMTOOL)
	@scripts/install-packages test
	@command -v micromamba >/dev/null || { echo "this target needs micromamba, to install rdma-core from conda-forge" >&2; exit 1; }
	micromamba create -y -q -p $(CURDIR)/.tools/rdma-core --override-channels -c conda-forge rdma-core
	mkdir -p .tools/rdma-core/verbs && cd .tools/rdma-core/verbs && ln -sf $(addprefix ../lib/lib,$(VERBS_LIBRARIES)) .
	MLX5SIM_LIB_DIR=$(CURDIR)/.tools/rdma-core/verbs $(GO_TEST) $(SUITE)

TIME ?= 20m
SEED ?= 1
SOAK = ./test/integration/faults -run TestSoak -timeout 0 -v -soak.time=$(TIME) -soak.seed=$(SEED)

soak: build
	@scripts/install-packages test
	$(GO_TEST) $(SOAK)

soak-race: build-race
	@scripts/install-packages test
	$(RACE_TEST) $(SOAK)

FUZZ_TIME ?= 2m

fuzz:
	@scripts/install-packages build
	@git grep '^func Fuzz' -- '*_test.go' | sed -E 's|^(.*)/[^/]*:func (Fuzz[A-Za-z0-9]*).*|\1 \2|' | while read -r dir target; do \
		$(GO) test ./$$dir -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZ_TIME) || exit; \
	done

bench: build
	@scripts/install-packages bench
	$(GO) build -o bin/ ./test/bench
	scripts/run-test bin/bench $(BENCH_FLAGS)
	$(if $(BENCH_FLAGS),,scripts/run-test bin/bench many)
	$(if $(BENCH_FLAGS),,scripts/run-test bin/bench vhost)
	$(if $(BENCH_FLAGS),,bin/bench guest)
	$(if $(BENCH_FLAGS),,@$(MAKE) --no-print-directory bench-delays)

# How soon the daemon follows a change, recovers from a fault, and ends. A median over its limit fails.
bench-delays: build
	@scripts/install-packages test
	$(GO_TEST) -p 1 -run '^$$' -bench . -benchtime 5x $(addprefix ./test/integration/,basic link faults)

# The checkout's data path against that of BASE, a commit.
BASE ?= HEAD
replay:
	@scripts/install-packages build
	$(GO) run ./test/replay --base '$(BASE)' $(REPLAY_FLAGS)

clean:
	rm -rf bin dist

-include packaging/package.mk packaging/containers.mk

# A guest with the last release's package is upgraded to the checkout's. Guests are amd64.
LAST_PACKAGE := .tools/packages/$(lastword $(RELEASES)).deb
test-upgrade: $(LAST_PACKAGE)
	@$(MAKE) --no-print-directory package PACKAGE_ARCHS=amd64
	@scripts/install-packages test-upgrade
	OLD_PACKAGE=$(abspath $(LAST_PACKAGE)) NEW_PACKAGE=$$(realpath dist/rdmatap_*_amd64.deb) MLX5SIM_BIN_DIR=$(CURDIR)/bin \
		$(GO) test -count=1 -tags kernel,upgrade -timeout 60m -v -run TestUpgrade ./test/kernel

# The release's own Makefile builds it, in a clone, since it takes the version from git.
.tools/packages/%.deb: | $(NFPM) $(DEBIAN)/sysroot-amd64
	@scripts/install-packages compat
	@$(need_release)
	rm -rf $(basename $@)
	git clone --quiet --shared --no-checkout . $(basename $@)
	git -C $(basename $@) checkout --quiet --detach $*
	MAKEFLAGS= $(MAKE) -C $(basename $@) package GO='$(GO)' PACKAGE_ARCHS=amd64 NFPM=$(abspath $(NFPM)) DEBIAN=$(abspath $(DEBIAN))
	mv $(basename $@)/dist/rdmatap_*_amd64.deb $@
	rm -rf $(basename $@)
