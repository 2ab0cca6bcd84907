#!/bin/sh
# dpkg says "remove", and rpm "0", when this is no upgrade.
case ${1-} in
remove | 0)
	# Disabling the template disables all its instances. It needs no running systemd.
	if command -v systemctl >/dev/null; then
		systemctl disable rdmatap.service rdmatap@.service || true
	fi
	if [ -d /run/systemd/system ]; then
		systemctl stop rdmatap-docker.socket rdmatap-docker.service rdmatap.service 'rdmatap@*.service' || true
	fi
	;;
esac
