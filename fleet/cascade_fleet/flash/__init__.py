"""Offline installers for devices, as an archive or on a Raspberry Pi's boot partition."""
