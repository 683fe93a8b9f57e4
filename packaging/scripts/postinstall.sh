#!/bin/sh
# Runs after the files of a first install or a newer package are in place.
set -eu

if ! getent passwd edge >/dev/null; then
	getent group edge >/dev/null || groupadd --system edge
	useradd --system --gid edge --home-dir /var/lib/edge --no-create-home --shell /usr/sbin/nologin edge
fi
install -d -m 0700 -o edge -g edge /var/lib/edge

if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
fi

if ! /usr/bin/edge status --state-dir /var/lib/edge >/dev/null 2>&1; then
	echo "edge is not running. Edit /etc/edge/edge.yaml, then: systemctl enable --now edge"
elif ! /usr/bin/edge upgrade --state-dir /var/lib/edge; then
	# Failing here keeps a file that the new release refuses from going unseen until the next boot.
	echo "The old edge still serves. Fix the cause above, then: edge upgrade" >&2
	exit 1
fi
