"""A Linux board or Termux, through the user's own ssh, with its configuration and host-key checks."""

import shlex
from urllib.parse import unquote, urlsplit

from moelite.firmware_harness.errors import CheckError
from moelite.firmware_harness.subject import Subject
from moelite.firmware_harness.targets.base import Measurement, Options, find_tool
from moelite.firmware_harness.targets.host import kernel_sets
from moelite.firmware_harness.targets.jobs import BOOTSTRAP, run_job

CURE = "Check that plain ssh reaches the device, and that its Python (--python) has numpy and a TFLite runtime."


def remote_python(address: str, options: Options) -> list[str]:
    try:
        url = urlsplit(address)
        port = ["-p", str(url.port)] if url.port else []
        # Not url.hostname, which is lower-cased: an alias in the user's configuration may have capitals.
        host = url.netloc.rpartition("@")[2].removesuffix(f":{url.port}").strip("[]")
        if url.scheme != "ssh" or not host or host.startswith("-") or url.password or url.path.strip("/"):
            raise ValueError
    except ValueError:
        raise CheckError("An ssh target is ssh://[user@]host[:port], with no password or path.") from None
    user = ["-l", unquote(url.username)] if url.username else []
    ssh = find_tool("ssh", "Install OpenSSH's client.")
    command = shlex.join([options.python or "python3", "-c", BOOTSTRAP])
    return [ssh, "-T", "-o", "ServerAliveInterval=15", *port, *user, "--", host, command]


def measure(name: str, subject: Subject, options: Options) -> Measurement:
    return run_job(remote_python(name, options), subject, kernel_sets(options), options, CURE)
