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

to = $(DESTDIR)$(PREFIX)
# Podman looks for CNI and netavark plugins in these, under /usr and /usr/local.
plugin_dirs := libexec/cni libexec/netavark

install-files:
	@test -x bin/rdmatap || { echo "there is no bin/rdmatap: run 'make build' first" >&2; exit 1; }
	umask 022 && mkdir -p "$(to)/share/man/man8" "$(to)/lib/systemd/system" "$(DESTDIR)/etc/rdmatap" \
		"$(to)/share/bash-completion/completions" "$(to)/share/zsh/site-functions" "$(to)/share/fish/vendor_completions.d"
	install -D -m 0755 -t "$(to)/bin" bin/rdmatap bin/rdmatap-cni bin/mlx5sim
	for dir in $(plugin_dirs); do install -D -m 0755 bin/rdmatap-cni "$(to)/$$dir/rdmatap" || exit; done
	install -D -m 0644 -t "$(to)/lib/mlx5sim" bin/libmlx5sim-shim.so
	install -D -m 0644 -t "$(to)/lib/systemd/network" packaging/70-rdmatap.link
	install -D -m 0644 -t "$(to)/share/doc/rdmatap" README.md $(wildcard LICENSE) packaging/example.conf packaging/example.env
	install -D -m 0644 -t "$(to)/share/doc/rdmatap/docs" $(wildcard docs/*.*)
	install -D -m 0644 -t "$(to)/share/doc/rdmatap/deploy" deploy/rdmatap.yaml
	umask 022 && for unit in rdmatap.service rdmatap@.service; do \
		sed 's|/usr/bin/|$(PREFIX)/bin/|' packaging/$$unit >"$(to)/lib/systemd/system/$$unit" || exit; done
	umask 022 && bin/rdmatap manual "$(to)/share/man/man8"
	umask 022 && bin/rdmatap completion bash >"$(to)/share/bash-completion/completions/rdmatap"
	umask 022 && bin/rdmatap completion zsh >"$(to)/share/zsh/site-functions/_rdmatap"
	umask 022 && bin/rdmatap completion fish >"$(to)/share/fish/vendor_completions.d/rdmatap.fish"

# The files in /etc/rdmatap are the user's, and stay.
uninstall:
	rm -f "$(to)/bin/rdmatap" "$(to)/bin/mlx5sim" "$(to)/share/man/man8/rdmatap.8" "$(to)"/share/man/man8/rdmatap-*.8 \
		"$(to)/lib/systemd/system/rdmatap.service" "$(to)/lib/systemd/system/rdmatap@.service" "$(to)/lib/systemd/network/70-rdmatap.link" \
		"$(to)/share/bash-completion/completions/rdmatap" "$(to)/share/zsh/site-functions/_rdmatap" \
		"$(to)/share/fish/vendor_completions.d/rdmatap.fish"
	rm -f "$(to)/bin/rdmatap-cni" $(foreach dir,$(plugin_dirs),"$(to)/$(dir)/rdmatap")
	rm -rf "$(to)/lib/mlx5sim" "$(to)/share/doc/rdmatap"

# The packages ask for the newest glibc whose symbols the binaries use.
package: build $(NFPM)
	@scripts/install-packages package
	rm -rf dist/root dist/*.deb dist/*.rpm
	@$(MAKE) --no-print-directory install-files DESTDIR=dist/root PREFIX=/usr
	gzip -9n dist/root/usr/share/man/man8/*.8
	export PACKAGE_VERSION='$(PACKAGE_VERSION)' PACKAGE_MAINTAINER='$(PACKAGE_MAINTAINER)' PACKAGE_ARCH=$$($(GO) env GOARCH) \
		PACKAGE_GLIBC=$$(objdump -p bin/rdmatap bin/mlx5sim bin/libmlx5sim-shim.so | sed -n 's/.* GLIBC_\([0-9.]*\)$$/\1/p' | sort -V | tail -1); \
	for name in rdmatap mlx5sim; do for format in deb rpm; do \
		$(NFPM) package --config packaging/$$name.yaml --packager $$format --target dist/ || exit; \
	done; done
	rm -rf dist/root

$(NFPM):
	GOBIN=$(CURDIR)/$(@D) $(GO) install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

test-packages: package
	@scripts/install-packages test
	@scripts/install-packages test-packages
	$(GO_TEST) -tags packages -timeout 30m ./test/packages
