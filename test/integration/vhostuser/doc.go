// Package vhostuser tests NICs that are vhost-user sockets, on the real binary. The front
// ends are package frontend, and DPDK's virtio-user.
package vhostuser
