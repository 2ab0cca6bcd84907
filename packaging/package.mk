# Included by the Makefile, whose `build` fills bin/.

PREFIX ?= /usr/local
DESTDIR ?=
NFPM_VERSION := v2.48.0
NFPM := .tools/nfpm-$(NFPM_VERSION)/nfpm

# The last tag, then the commit's time and name, so that later builds sort later.
PACKAGE_VERSION ?= $(shell (git describe --tags --abbrev=0 --match 'v[0-9]*' 2>/dev/null || echo v0.0.0) | cut -c2- | tr - '~')$(since_tag)
since_tag = $(shell git describe --tags --exact-match --match 'v[0-9]*' >/dev/null 2>&1 || \
	TZ=UTC git log -1 --abbrev=12 --date=format-local:%Y%m%d%H%M%S --format=+git%cd.%h 2>/dev/null)
PACKAGE_MAINTAINER ?= The rdmatap authors

.PHONY: install install-files uninstall package test-packages

# sudo's PATH often has no Go; what `make build` left is installed then.
install: $(if $(shell command -v $(GO)),build)
	@$(MAKE) --no-print-directory install-files
	if [ -z "$(DESTDIR)" ] && [ -w /run ]; then install -d -m 0755 /run/rdmatap-vhost; fi

to = $(DESTDIR)$(PREFIX)
# What is installed may be for another architecture, so the commands in bin write the pages and completions.
from := bin
# Podman looks for CNI and netavark plugins in these, under /usr and /usr/local.
plugin_dirs := libexec/cni libexec/netavark
units := rdmatap.service rdmatap@.service rdmatap-docker.service rdmatap-docker.socket

install-files:
	@test -x bin/rdmatap || { echo "there is no bin/rdmatap: run 'make build' first" >&2; exit 1; }
	umask 022 && mkdir -p $(foreach section,1 5 8,"$(to)/share/man/man$(section)") \
		"$(to)/lib/systemd/system" "$(to)/lib/udev/rules.d" "$(DESTDIR)/etc/rdmatap" \
		"$(to)/share/bash-completion/completions" "$(to)/share/zsh/site-functions" "$(to)/share/fish/vendor_completions.d"
	install -D -m 0755 -t "$(to)/bin" $(addprefix $(from)/,rdmatap rdmatap-cni mlx5sim)
	for dir in $(plugin_dirs); do install -D -m 0755 $(from)/rdmatap-cni "$(to)/$$dir/rdmatap" || exit; done
	install -D -m 0644 -t "$(to)/lib/mlx5sim" $(from)/libmlx5sim-shim.so
	install -D -m 0644 -t "$(to)/lib/systemd/network" packaging/70-rdmatap.link
	install -D -m 0644 packaging/tmpfiles.conf "$(to)/lib/tmpfiles.d/rdmatap.conf"
	install -D -m 0644 -t "$(to)/share/rdmatap" packaging/alerts.yml
	install -D -m 0755 -t "$(to)/lib/rdmatap" packaging/holds-tap
	umask 022 && sed 's|/usr/lib/|$(PREFIX)/lib/|' packaging/70-rdmatap.rules >"$(to)/lib/udev/rules.d/70-rdmatap.rules"
	install -D -m 0644 -t "$(to)/share/doc/rdmatap" README.md CHANGELOG.md CONTRIBUTING.md $(wildcard LICENSE) \
		packaging/example.conf packaging/example.env
	install -D -m 0644 -t "$(to)/share/doc/rdmatap/docs" $(wildcard docs/*.*)
	cp -RP deploy "$(to)/share/doc/rdmatap" && chmod -R u=rwX,go=rX "$(to)/share/doc/rdmatap/deploy"
	umask 022 && for unit in $(units); do \
		sed -E 's#/usr/(bin/rdmatap|share/)#$(PREFIX)/\1#' packaging/$$unit >"$(to)/lib/systemd/system/$$unit" || exit; done
	umask 022 && pages=$$(mktemp -d) && trap 'rm -r "$$pages"' EXIT && \
		bin/rdmatap manual "$$pages" && bin/rdmatap-cni manual >"$$pages/rdmatap-cni.8" && bin/mlx5sim manual >"$$pages/mlx5sim.1" && \
		for page in "$$pages"/*; do \
			sed -E 's#/usr/(libexec/|share/doc/)#$(PREFIX)/\1#' "$$page" >"$(to)/share/man/man$${page##*.}/$${page##*/}" || exit; done
	umask 022 && bin/rdmatap completion bash >"$(to)/share/bash-completion/completions/rdmatap"
	umask 022 && bin/rdmatap completion zsh >"$(to)/share/zsh/site-functions/_rdmatap"
	umask 022 && bin/rdmatap completion fish >"$(to)/share/fish/vendor_completions.d/rdmatap.fish"

# The files in /etc/rdmatap are the user's, and stay. So do Docker's networks in /var/lib/rdmatap.
uninstall:
	if [ -z "$(DESTDIR)" ] && [ -e "$(to)/lib/systemd/system/rdmatap@.service" ]; then packaging/before-remove.sh remove; fi
	rm -f "$(to)/bin/rdmatap" "$(to)/bin/mlx5sim" "$(to)/share/man/man8/rdmatap.8" "$(to)"/share/man/man8/rdmatap-*.8 \
		$(foreach unit,$(units),"$(to)/lib/systemd/system/$(unit)") "$(to)/lib/systemd/network/70-rdmatap.link" \
		"$(to)/share/bash-completion/completions/rdmatap" "$(to)/share/zsh/site-functions/_rdmatap" \
		"$(to)/share/fish/vendor_completions.d/rdmatap.fish"
	rm -f "$(to)/bin/rdmatap-cni" "$(to)/lib/udev/rules.d/70-rdmatap.rules" "$(to)/lib/tmpfiles.d/rdmatap.conf" \
		$(foreach dir,$(plugin_dirs),"$(to)/$(dir)/rdmatap")
	rm -f "$(to)/share/man/man1/mlx5sim.1" $(foreach page,nics.toml rdmatap.conf serve.env,"$(to)/share/man/man5/$(page).5")
	rm -rf "$(to)/lib/rdmatap" "$(to)/lib/mlx5sim" "$(to)/share/rdmatap" "$(to)/share/doc/rdmatap"

PACKAGE_ARCHS ?= amd64 arm64
# The oldest glibc that the packages run on, as in RHEL 8.
PACKAGE_GLIBC := 2.28
DEBIAN := .tools/debian-11

package: build $(NFPM) $(PACKAGE_ARCHS:%=$(DEBIAN)/sysroot-%)
	rm -f dist/*.deb dist/*.rpm
	for arch in $(PACKAGE_ARCHS); do $(MAKE) --no-print-directory package-$$arch || exit; done

package-%:
	@scripts/install-packages package-$*
	rm -rf dist/root
	GO='$(GO)' packaging/build-portable $* $(DEBIAN)/sysroot-$* $(PACKAGE_GLIBC) '$(VERSION)' bin/$*
	@$(MAKE) --no-print-directory install-files from=bin/$* DESTDIR=dist/root PREFIX=/usr
	gzip -9n dist/root/usr/share/man/man*/*
	export PACKAGE_VERSION='$(PACKAGE_VERSION)' PACKAGE_MAINTAINER='$(PACKAGE_MAINTAINER)' PACKAGE_ARCH=$* PACKAGE_GLIBC=$(PACKAGE_GLIBC); \
	for name in rdmatap mlx5sim; do for format in deb rpm; do \
		$(NFPM) package --config packaging/$$name.yaml --packager $$format --target dist/ || exit; \
	done; done
	rm -rf dist/root

$(NFPM):
	GOBIN=$(CURDIR)/$(@D) $(GO) install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

$(DEBIAN)/sysroot-%:
	@scripts/install-packages package
	scripts/debian-tree sysroot $* $@ libc6-dev,libibverbs-dev,ibverbs-providers

# The packages are installed in a copy of this. It has what they depend on and recommend, and no compiler.
$(DEBIAN)/system:
	@scripts/install-packages package
	scripts/debian-tree system $$($(GO) env GOHOSTARCH) $@ libibverbs1,ibverbs-providers,systemd,iproute2,iputils-ping,iperf3,tcpdump

test-packages: package $(DEBIAN)/system
	@scripts/install-packages demo
	@scripts/install-packages test-packages
	$(GO_TEST) -tags packages -timeout 30m -run '$(RUN)' ./test/packages
