#!/bin/sh
# Stops edge only when the package goes for good: dpkg says "remove", rpm "0".
set -eu

case "$1" in
remove | 0) ;;
*) exit 0 ;;
esac

if [ -d /run/systemd/system ]; then
	systemctl disable --now edge.service || true
fi
# For an edge that systemd did not start.
/usr/bin/edge stop --state-dir /var/lib/edge >/dev/null 2>&1 || true
