#!/bin/sh
umount --lazy /host
mount --make-rshared /
echo '127.0.0.1 localhost' >/etc/hosts
: >/etc/resolv.conf
containerd >/var/log/containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do
	kill -0 $!
	sleep 0.2
done
for image in /images/*; do
	[ -e "$image" ] || continue
	ctr --connect-timeout 5m --namespace k8s.io images import --local "$image"
	rm "$image"
done
kubelet --config /etc/kubernetes/kubelet.yaml --kubeconfig /etc/kubernetes/kubelet.conf --node-ip 10.96.1.2 >/var/log/kubelet.log 2>&1 &
