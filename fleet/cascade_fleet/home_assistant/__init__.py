"""Shows each device in Home Assistant, through its MQTT discovery."""
