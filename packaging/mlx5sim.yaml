# For nfpm, which `make package` runs on a tree that `make install` has filled.
name: mlx5sim
arch: ${PACKAGE_ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
section: net
maintainer: ${PACKAGE_MAINTAINER}
description: |
  Simulated ConnectX port for programs that use libibverbs
  mlx5sim stands in for the card and its kernel driver, in private network
  namespaces. "mlx5sim demo" shows rdmatap at work on it.
contents:
  - {src: dist/root/usr/bin/mlx5sim, dst: /usr/bin/mlx5sim}
  - {src: dist/root/usr/lib/mlx5sim, dst: /usr/lib/mlx5sim, type: tree}
  - {src: dist/root/usr/share/man/man1/mlx5sim.1.gz, dst: /usr/share/man/man1/mlx5sim.1.gz}
# What is recommended is for the demo.
overrides:
  deb:
    depends:
      - libc6 (>= ${PACKAGE_GLIBC})
      - libibverbs1
      - ibverbs-providers
    recommends: [rdmatap, iproute2, iputils-ping, iperf3, tcpdump]
  rpm:
    depends:
      - libc.so.6(GLIBC_${PACKAGE_GLIBC})(64bit)
      - libibverbs.so.1()(64bit)
      - libmlx5.so.1()(64bit)
    recommends: [rdmatap, iproute, iputils, iperf3, tcpdump]
