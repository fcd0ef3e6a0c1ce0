"""The contents of a secured Mosquitto's files: configuration, ACL, passwords and certificates."""
