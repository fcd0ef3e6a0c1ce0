#!/bin/sh
# The broker's container: writes whatever is missing in the fleet's folder, hands out logins, and runs Mosquitto.
set -eu
# The operator's file, which this names for `docker compose exec`, does not exist before the first start.
unset CASCADE_CONFIG

cascade fleet init --host "$FLEET_HOST" --host broker --port "$FLEET_PORT"
if [ ! -e /fleet/devices/demo.yaml ] && [ ! -e /fleet/revoked/demo.yaml ]; then
    cascade fleet add demo
fi

# Each service mounts one of these folders, and so never sees the keys or another's login.
for file in /fleet/worker.yaml /fleet/viewer.yaml /fleet/devices/demo.yaml; do
    if [ -e "$file" ]; then
        install -m 600 "$file" "/logins/$(basename "$file" .yaml)/login.yaml"
    fi
done

exec mosquitto -c /fleet/mosquitto.conf
