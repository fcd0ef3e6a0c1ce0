"""The MQTT layer: topics, messages, the connection, and asking the next tier."""
