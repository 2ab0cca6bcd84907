# Included by the Makefile: the container image, and the tests of other runtimes.

IMAGE ?= localhost/rdmatap:latest

# `mlx5sim vm` keeps what it unpacks in the same folder.
TOOLS := $(abspath $(or $(MLX5SIM_TOOLS),.tools/vm))
KUBERNETES_VERSION := 1.34.3
MULTUS_VERSION := v4.2.2
WHEREABOUTS_VERSION := v0.9.2
KUBERNETES := $(TOOLS)/kubernetes-$(KUBERNETES_VERSION)
MULTUS := $(TOOLS)/multus-$(MULTUS_VERSION)
WHEREABOUTS := $(TOOLS)/whereabouts-$(WHEREABOUTS_VERSION)
PODMAN5 := $(TOOLS)/podman-5

.PHONY: image test-docker test-podman5 test-kubernetes

image: build
	mkdir -p dist
	$(GO) run ./packaging/image '$(IMAGE)' bin dist/rdmatap-image.tar

# Debian's suites, each with its own dockerd and Compose.
DOCKER_SUITES ?= bookworm trixie sid
test-docker: build
	@scripts/install-packages test-docker
	DOCKER_SUITES='$(DOCKER_SUITES)' $(GO_TEST) -tags docker -timeout 2h -v -run TestDocker ./test/docker

test-podman5: build $(PODMAN5)/bin/podman
	@scripts/install-packages test
	PODMAN5_DIR=$(PODMAN5) $(GO_TEST) -tags podman5 -run Netavark ./test/integration/containers

test-kubernetes: image $(KUBERNETES)/bin/kubelet $(MULTUS)/multus $(WHEREABOUTS)/whereabouts
	@scripts/install-packages test
	@scripts/install-packages test-kubernetes
	KUBERNETES_DIR=$(KUBERNETES) MULTUS_DIR=$(MULTUS) WHEREABOUTS_DIR=$(WHEREABOUTS) $(GO_TEST) -tags kubernetes -timeout 40m -v ./test/kubernetes

# $(call from_conda,FOLDER,PACKAGES)
define from_conda
@command -v micromamba >/dev/null || { echo "this target needs micromamba, to install $(2) from conda-forge" >&2; exit 1; }
micromamba create -y -q -p $(1) --override-channels -c conda-forge $(2)
endef

$(PODMAN5)/bin/podman:
	$(call from_conda,$(PODMAN5),podman=5 netavark crun)

$(KUBERNETES)/bin/kubelet:
	$(call from_conda,$(KUBERNETES),$(foreach part,server node client,kubernetes-$(part)=$(KUBERNETES_VERSION)))

# $(call from_module,MODULE@VERSION,PACKAGE,MANIFESTS) builds inside the module, which
# also has the manifests with its resource definitions and role.
define from_module
mkdir -p $(@D)
cd "$$($(GO) mod download -json $(1) | sed -n 's/.*"Dir": "\(.*\)",/\1/p')" && \
	install -m 0644 $(3) $(@D) && CGO_ENABLED=0 $(GO) build -mod=readonly -o $@ $(2)
endef

$(MULTUS)/multus:
	$(call from_module,gopkg.in/k8snetworkplumbingwg/multus-cni.v4@$(MULTUS_VERSION),./cmd/multus,deployments/multus-daemonset.yml)

$(WHEREABOUTS)/whereabouts:
	$(call from_module,github.com/k8snetworkplumbingwg/whereabouts@$(WHEREABOUTS_VERSION),./cmd,doc/crds/*.yaml)
