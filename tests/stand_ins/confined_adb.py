"""Check bundles through the real adb and adbd: `unshare -n python confined_adb.py FOLDER BINARY GOOD SPOILED`.

adbd is a shell that anyone who reaches it may use, on every interface and on vsock. It is started only after this
process has shown that it has no network but its own loopback, and that it cannot open a vsock.
"""

import errno
import json
import os
import socket
import subprocess
import sys
import time

import pyseccomp

from moelite.firmware_harness import check
from moelite.firmware_harness.targets import adb

adb.SCRATCH, binary, *bundles = sys.argv[1:]
rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
rules.add_rule(pyseccomp.ERRNO(errno.EPERM), "socket", pyseccomp.Arg(0, pyseccomp.EQ, socket.AF_VSOCK))
rules.load()

if os.stat("/proc/self/ns/net").st_ino == os.stat(f"/proc/{os.getppid()}/ns/net").st_ino:  # noqa: PTH116
    sys.exit("not confined: the network is the parent's")
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
if [link["ifname"] for link in json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))] != ["lo"]:
    sys.exit("not confined: there is an interface beside loopback")
opener = "import socket; socket.socket(socket.AF_VSOCK)"
if b"PermissionError" not in subprocess.run([sys.executable, "-c", opener], capture_output=True, check=False).stderr:
    sys.exit("not confined: a child can open a vsock")

daemon = None
try:
    results = [check(bundles[0], "adb", benchmark_model=binary)]
    daemon = subprocess.Popen([os.environ["ADBD"]], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    for _ in range(50):
        if b"connected to" in subprocess.check_output(["adb", "connect", "127.0.0.1:5555"]):
            break
        time.sleep(0.2)
    results += [check(bundle, "adb:127.0.0.1:5555", benchmark_model=binary, images=4) for bundle in bundles]
    print(json.dumps([[result.exit_code, result.errors] for result in results]))
finally:
    subprocess.run(["adb", "kill-server"], check=False)
    if daemon:
        daemon.kill()
