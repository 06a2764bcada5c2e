#!/bin/sh
# Runs a command in a network namespace that has only loopback, where the system allows one.
isolate="unshare --net"
[ "$(id -u)" = 0 ] || isolate="$isolate --map-root-user"
if $isolate ip link set lo up 2>/dev/null; then
    exec $isolate sh -c 'ip link set lo up && exec "$@"' sh "$@"
fi
exec "$@"
