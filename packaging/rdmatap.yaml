# For nfpm, which `make package` runs on a tree that `make install` has filled.
name: rdmatap
arch: ${PACKAGE_ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
section: net
maintainer: ${PACKAGE_MAINTAINER}
description: |
  Virtual NIC on a ConnectX port, with its own MAC and hardware queues
  rdmatap feeds a TAP device from mlx5 verbs rings in user space, while the
  host keeps using the port. It needs no SR-IOV and no hugepages.
contents:
  - {src: dist/root/usr/bin/rdmatap, dst: /usr/bin/rdmatap}
  - {src: dist/root/usr/bin/rdmatap-cni, dst: /usr/bin/rdmatap-cni}
  - {src: ../../bin/rdmatap-cni, dst: /usr/libexec/cni/rdmatap, type: symlink}
  - {src: ../../bin/rdmatap-cni, dst: /usr/libexec/netavark/rdmatap, type: symlink}
  - {src: dist/root/usr/lib/systemd/system/rdmatap.service, dst: /usr/lib/systemd/system/rdmatap.service}
  - {src: dist/root/usr/lib/systemd/system/rdmatap@.service, dst: /usr/lib/systemd/system/rdmatap@.service}
  - {src: dist/root/usr/lib/systemd/network/70-rdmatap.link, dst: /usr/lib/systemd/network/70-rdmatap.link}
  - {src: dist/root/usr/share/man/man8/*, dst: /usr/share/man/man8/}
  - {src: dist/root/usr/share/doc/rdmatap, dst: /usr/share/doc/rdmatap, type: tree}
  - {src: dist/root/usr/share/bash-completion/completions/rdmatap, dst: /usr/share/bash-completion/completions/rdmatap}
  - {src: dist/root/usr/share/fish/vendor_completions.d/rdmatap.fish, dst: /usr/share/fish/vendor_completions.d/rdmatap.fish}
  - {src: dist/root/usr/share/zsh/site-functions/_rdmatap, dst: /usr/share/zsh/vendor-completions/_rdmatap, packager: deb}
  - {src: dist/root/usr/share/zsh/site-functions/_rdmatap, dst: /usr/share/zsh/site-functions/_rdmatap, packager: rpm}
  - {dst: /etc/rdmatap, type: dir, file_info: {mode: 0755}}
scripts:
  postinstall: packaging/after-change.sh
  preremove: packaging/before-remove.sh
  postremove: packaging/after-change.sh
# NVIDIA's builds of the verbs libraries have these package names and sonames
# too, but version numbers of their own. So none is asked for.
overrides:
  deb:
    depends:
      - libc6 (>= ${PACKAGE_GLIBC})
      - libibverbs1
      - ibverbs-providers
  rpm:
    depends:
      - libc.so.6(GLIBC_${PACKAGE_GLIBC})(64bit)
      - libibverbs.so.1()(64bit)
      - libmlx5.so.1()(64bit)
