// Package qemu boots Linux guests on vhost-user NICs, with QEMU and with libvirt, by the
// recipes of docs/vm.md. `make test-qemu` runs it; it needs the build tag "qemu".
//
// rdmatap runs on the simulator, outside the guest. A boot takes long, so each test is
// one guest, and its steps build on each other.
package qemu
