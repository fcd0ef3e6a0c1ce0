#!/bin/sh
# Installs a cascade device without a network. Run it as root: sudo sh install.sh
here=$(cd "$(dirname "$0")" && pwd)
if [ "$1" = --first-boot ]; then
    # Whoever holds the card can read this log on any computer, even if the Pi never comes online.
    exec >>"$here/../cascade-install.log" 2>&1
fi
if [ ! -x /usr/bin/python3 ]; then
    echo "FAILED: there is no /usr/bin/python3; install the package python3 and run this again" >&2
    exit 1
fi
exec /usr/bin/python3 -I -u "$here/install.py" "$@"
