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
  - {src: dist/root/usr/lib/systemd/system/rdmatap-docker.service, dst: /usr/lib/systemd/system/rdmatap-docker.service}
  - {src: dist/root/usr/lib/systemd/system/rdmatap-docker.socket, dst: /usr/lib/systemd/system/rdmatap-docker.socket}
  - {src: dist/root/usr/lib/systemd/network/70-rdmatap.link, dst: /usr/lib/systemd/network/70-rdmatap.link}
  - {src: dist/root/usr/lib/tmpfiles.d/rdmatap.conf, dst: /usr/lib/tmpfiles.d/rdmatap.conf}
  - {src: dist/root/usr/lib/udev/rules.d/70-rdmatap.rules, dst: /usr/lib/udev/rules.d/70-rdmatap.rules}
  - {src: dist/root/usr/lib/rdmatap, dst: /usr/lib/rdmatap, type: tree}
  - {src: dist/root/usr/share/rdmatap, dst: /usr/share/rdmatap, type: tree}
  - {src: dist/root/usr/share/man/man5/*, dst: /usr/share/man/man5/}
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
# These ask for rdma-core 28, to which build-portable holds the binaries. NVIDIA's
# builds have the same package names and sonames, and higher version numbers.
overrides:
  deb:
    depends:
      - libc6 (>= ${PACKAGE_GLIBC})
      - libibverbs1 (>= 28)
      - ibverbs-providers
  rpm:
    depends:
      - libc.so.6(GLIBC_${PACKAGE_GLIBC})(64bit)
      - libibverbs.so.1(IBVERBS_1.8)(64bit)
      - libmlx5.so.1(MLX5_1.8)(64bit)
