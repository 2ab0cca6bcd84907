#!/bin/sh
# Makes a guest of `mlx5sim vm --systemd` a machine on which Docker and rdmatap are
# installed and enabled, and starts them in one transaction, as a boot does.
set -eu
grep -q mlx5sim.guest /proc/cmdline || { echo "this runs only in a guest" >&2; exit 1; }
debian=$(readlink debian) units=/run/systemd/system
modprobe --all virtio_blk ext4
modprobe --quiet crc32c_generic || true
udevadm settle
mount /dev/vda /var/lib
ip address add 192.0.2.3/24 dev mlx0

mount --bind installed/usr/local /usr/local
cp /usr/local/lib/systemd/system/* $units
cp /usr/local/lib/systemd/network/* /run/systemd/network
install -D -t /run/udev/rules.d /usr/local/lib/udev/rules.d/*
udevadm control --reload

for program in "$debian"/usr/*bin/docker* "$debian"/usr/bin/containerd* "$debian"/usr/bin/runc; do
	ln -sf "$program" "${program#"$debian"}"
done
# Compose 1 needs the modules of its own Python.
if [ "$(head -c 2 /usr/bin/docker-compose)" = '#!' ]; then
	rm /usr/bin/docker-compose
	printf '#!/bin/sh\nexec %s/usr/bin/python3 %s/usr/bin/docker-compose "$@"\n' "$debian" "$debian" >/usr/bin/docker-compose
	chmod +x /usr/bin/docker-compose
fi
# Of the suite's libraries and the system's, the newer ones must win.
libraries=/usr/lib/x86_64-linux-gnu
mount -t overlay -o "lowerdir=$libraries:$debian$libraries" libraries $libraries
if ! { runc --version && dockerd --version; } >/dev/null 2>&1; then
	umount --lazy $libraries
	mount -t overlay -o "lowerdir=$debian$libraries:$libraries" libraries $libraries
fi

(cd "$debian/usr/lib/systemd/system" && cp docker.service docker.socket containerd.service $units)
grep -q ^docker: /etc/group || echo docker:x:977: >>/etc/group
mkdir -p /etc/docker $units/multi-user.target.wants $units/service.d
echo '{}' >/etc/docker/daemon.json
# The guest has no D-Bus, and may lack iptables.
echo 'DOCKER_OPTS=--iptables=false --ip6tables=false --ip-masq=false --exec-opt native.cgroupdriver=cgroupfs' >/etc/default/docker
printf '[Unit]\nStartLimitIntervalSec=0\n[Service]\nTimeoutStartSec=10min\n' >$units/service.d/slow.conf
# This stops them as shutdown.target would, and leaves the test running.
printf '[Unit]\nConflicts=%s\nAfter=%s\n' >$units/stopped.target \
	'containerd.service docker.service docker.socket rdmatap.service rdmatap-docker.service rdmatap-docker.socket' 'containerd.service rdmatap.service'
ln -s ../docker.service ../rdmatap.service $units/multi-user.target.wants
systemctl daemon-reload
systemctl start multi-user.target
