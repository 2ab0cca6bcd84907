#!/bin/sh
# Makes a guest of `mlx5sim vm` a node, and returns once the kubelet is started.
set -e
grep -q mlx5sim.guest /proc/cmdline || { echo "this runs only in a guest" >&2; exit 1; }
modprobe --all virtio_blk ext4 veth
modprobe --quiet crc32c_generic || true
udevadm settle

link=$(grep -l 02:00:00:00:96:02 /sys/class/net/*/address | cut -d/ -f5)
ip link set "$link" name cluster0 up
ip address add 10.96.1.2/16 dev cluster0
# The port gets an address beside the pods'.
ip address add 192.0.2.3/24 dev mlx0
hostname node1

mkdir -p /node
mount /dev/vda /node
mount -t cgroup2 none /sys/fs/cgroup
# The node's programs need Debian's newest libraries, so the disk becomes their root.
# shellcheck disable=SC2016
unshare --mount sh -ec '
	for dir in dev proc sys; do mount --rbind /$dir /node/$dir; done
	mount -t tmpfs run /node/run
	cd /node
	pivot_root . host
	exec env -i PATH=/usr/sbin:/usr/bin sh -e /etc/kubernetes/start.sh'
