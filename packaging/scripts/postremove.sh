#!/bin/sh
# State and logs outlive the package, except in a purge.
set -eu

if [ "$1" = purge ]; then
	rm -rf /var/lib/edge /var/log/edge
fi
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
fi
