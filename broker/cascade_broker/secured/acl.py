"""Who may read and write which topics, as a Mosquitto ACL file."""

# `%u` is the user name, which the password proves. `%c` would be the client id, which anyone can choose.
_DEVICE = """
write {p}/requests/+/%u
write {p}/devices/%u/result
write {p}/devices/%u/summary
write {p}/devices/%u/status
write {p}/devices/%u/ladder
write {p}/devices/%u/claim
write {p}/devices/%u/probe
read {p}/devices/%u/#
read {p}/workers/+/status
read {p}/config
read {p}/groups/+/config
"""

# A cloudlet asks the next tier as a device would, under its own id.
_WORKER = """
readwrite {p}/requests/#
readwrite {p}/devices/+/reply
readwrite {p}/workers/#
"""

# Requests are left out: pictures can be partly rebuilt from activations.
_VIEWER = """
read {p}/devices/+/result
read {p}/devices/+/summary
read {p}/devices/+/status
read {p}/devices/+/ladder
read {p}/devices/+/config
read {p}/workers/+/status
read {p}/workers/+/counters
read {p}/config
read {p}/groups/+/config
"""

_OPERATOR = f"""{_VIEWER}
write {{p}}/config
write {{p}}/groups/+/config
write {{p}}/devices/+/config
"""

# Patterns apply to every user, so without this a role could act as a device of the same name.
_NOT_A_DEVICE = """
deny {p}/requests/+/{role}
deny {p}/devices/{role}/#
"""

_RULES = {"worker": _WORKER, "operator": _OPERATOR, "viewer": _VIEWER}
ROLES = tuple(_RULES)
"""User names with rules of their own. Every other user is a device."""


def rules(prefix: str) -> str:
    lines = ["# Written by `cascade fleet init`.", "", "# Every device, under its own user name"]
    lines += [f"pattern {rule}" for rule in _DEVICE.format(p=prefix).splitlines() if rule]
    for role, granted in _RULES.items():
        lines += ["", f"user {role}"]
        lines += [
            f"topic {rule}" for rule in (_NOT_A_DEVICE + granted).format(p=prefix, role=role).splitlines() if rule
        ]
    return "\n".join(lines) + "\n"
