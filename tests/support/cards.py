"""Boot partitions with the files that Raspberry Pi Imager leaves, cut down to what `cascade flash` meets."""

CMDLINE = "console=tty1 root=PARTUUID=0a1b2c3d-02 rootfstype=ext4 rootwait"
_RUN = "systemd.run=/boot/firstrun.sh systemd.run_success_action=reboot systemd.unit=kernel-command-line.target"
FIRSTRUN = """\
#!/bin/bash

set +e

echo gate >/etc/hostname
rm -f /boot/firstrun.sh
sed -i 's| systemd.run.*||g' /boot/cmdline.txt
exit 0
"""
USER_DATA = """\
#cloud-config
# Made by the Imager
hostname: gate
users:
- name: pi
  shell: /bin/bash
runcmd:
  - [ sh, -c, "echo gate >/etc/hostname" ]
timezone: Europe/Brussels
"""


def new_card(path, kind, bits=64):
    """`kind` is firstrun, cloud-init, or bare for an image that was not customised."""
    files = {"cmdline.txt": f"{CMDLINE}\n", "issue.txt": "Raspberry Pi reference 2025-05-13\n", "kernel8.img": ""}
    files |= {"kernel7.img": ""} if bits == 32 else {}
    files |= {"user-data": USER_DATA} if kind == "cloud-init" else {}
    files |= {"firstrun.sh": FIRSTRUN, "cmdline.txt": f"{CMDLINE} {_RUN}\n"} if kind == "firstrun" else {}
    path.mkdir(parents=True)
    for name, text in files.items():
        (path / name).write_text(text)
    return path
