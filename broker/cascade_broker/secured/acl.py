"""Who may read and write which topics, as a Mosquitto ACL file."""

# `%u` is the user name, which the password proves. `%c` would be the client id, which anyone can choose.
_DEVICE_OWN = """
write {p}/requests/+/%u
write {p}/devices/%u/result
write {p}/devices/%u/summary
write {p}/devices/%u/status
write {p}/devices/%u/ladder
write {p}/devices/%u/claim
write {p}/devices/%u/probe
read {p}/devices/%u/#
"""

# Patterns apply to every user, so the roles may read these too.
_EVERYONE = """
read {p}/workers/+/status
read {p}/config
read {p}/groups/+/config
read {p}/rollouts/device/#
"""

# Without this a role could act as a device of the same name.
_NOT_A_DEVICE = """
deny {p}/requests/+/{role}
deny {p}/devices/{role}/#
"""

# A cloudlet asks the next tier as a device would, under its own id.
_WORKER = """
readwrite {p}/requests/#
readwrite {p}/devices/+/reply
readwrite {p}/workers/#
read {p}/rollouts/worker/#
"""

# Requests are left out: pictures can be partly rebuilt from activations.
_VIEWER = """
read {p}/devices/+/result
read {p}/devices/+/summary
read {p}/devices/+/status
read {p}/devices/+/ladder
read {p}/devices/+/config
read {p}/workers/+/counters
read {p}/workers/+/rollout
read {p}/rollouts/history
read {p}/barrier
"""

# It writes a device's status and ladder only to delete those of a retired device.
_OPERATOR = (
    _VIEWER
    + """
write {p}/config
write {p}/groups/+/config
write {p}/devices/+/config
write {p}/devices/+/status
write {p}/devices/+/ladder
readwrite {p}/devices/+/rollout
readwrite {p}/rollouts/#
readwrite {p}/home-assistant/#
write homeassistant/+/+/+/config
read homeassistant/status
"""
)

_HOME_ASSISTANT = (
    _EVERYONE.replace("read ", "deny ")
    + """
readwrite {p}/home-assistant/#
read homeassistant/#
write homeassistant/status
"""
)

_RULES = {"worker": _WORKER, "operator": _OPERATOR, "viewer": _VIEWER, "home-assistant": _HOME_ASSISTANT}
ROLES = tuple(_RULES)
"""User names with rules of their own. Every other user is a device."""


def rules(prefix: str) -> str:
    lines = ["# Written by `cascade fleet init`.", "", "# Every device, under its own user name"]
    lines += [f"pattern {rule}" for rule in (_DEVICE_OWN + _EVERYONE).format(p=prefix).splitlines() if rule]
    for role, granted in _RULES.items():
        lines += ["", f"user {role}"]
        lines += [
            f"topic {rule}" for rule in (_NOT_A_DEVICE + granted).format(p=prefix, role=role).splitlines() if rule
        ]
    return "\n".join(lines) + "\n"
