"""Stands in for adb: `adb.py FOLDER STATE ARGUMENT...`. FOLDER plays the device's /data/local/tmp."""

import shutil
import subprocess
import sys

folder, state, *arguments = sys.argv[1:]
if arguments[0] == "-s":
    if arguments[1] != "PHONE":
        sys.exit(f"error: device '{arguments[1]}' not found")
    arguments = arguments[2:]
command, *operands = (argument.replace("/data/local/tmp", folder) for argument in arguments)
if state == "absent":
    sys.exit("error: no devices/emulators found")
if state == "unplugged" and command == "pull":
    sys.exit("error: device offline")
if command == "get-serialno":
    print("PHONE")
elif command == "shell":
    sys.exit(subprocess.run(["sh", "-c", *operands], check=False).returncode)
else:
    shutil.copytree(*operands)
