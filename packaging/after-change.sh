#!/bin/sh
# Running instances keep the old binary: `systemctl reload` moves them to the new one.
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
