#!/bin/sh
# Running daemons keep the old binary: `systemctl reload` moves them to the new one.
if [ -d /run/systemd/system ]; then
	# The file is gone after a removal.
	if [ -e /usr/lib/tmpfiles.d/rdmatap.conf ]; then
		systemd-tmpfiles --create rdmatap.conf || true
	fi
	systemctl daemon-reload || true
	# The driver for Docker keeps nothing in memory, and a daemon of an earlier release has not started its socket.
	if systemctl --quiet is-active rdmatap.service; then
		systemctl start rdmatap-docker.socket || true
		systemctl try-restart rdmatap-docker.service || true
	fi
fi
if [ -S /run/udev/control ]; then
	udevadm control --reload || true
fi
