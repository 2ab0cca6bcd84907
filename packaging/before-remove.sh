#!/bin/sh
# dpkg says "remove", and rpm "0", when this is no upgrade.
case ${1-} in
remove | 0)
	if [ -d /run/systemd/system ]; then
		systemctl stop rdmatap.service 'rdmatap@*.service' || true
	fi
	;;
esac
