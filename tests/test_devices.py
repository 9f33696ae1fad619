"""The targets beyond this machine: a real sshd, and stand-ins for phones and Edge TPUs."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from bundles import STAND_INS, program, put_on_path, spoil

from moelite.firmware_harness import check


@pytest.fixture
def board(tmp_path, monkeypatch):
    """An sshd on loopback, which the user's ssh configuration calls Board. Gives its port."""
    sshd, ssh = program("sshd"), program("ssh")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    (tmp_path / "board").mkdir()
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    (tmp_path / "config").write_text(
        f"Host Board\nHostName 127.0.0.1\nIdentityFile {tmp_path}/user\n"
        f"UserKnownHostsFile {tmp_path}/known\nBatchMode yes\n"
    )
    put_on_path(tmp_path / "bin", monkeypatch, "ssh", ssh, "-F", tmp_path / "config")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    settings = [
        f"ListenAddress=127.0.0.1:{port}",
        f"AuthorizedKeysFile={tmp_path}/user.pub",
        "StrictModes=no",
        "PidFile=none",
    ]
    settings += [
        "PasswordAuthentication=no",
        f"SetEnv=TMPDIR={tmp_path}/board",
        f"UsePAM={'yes' if os.geteuid() == 0 else 'no'}",
        "KbdInteractiveAuthentication=no",
    ]
    with subprocess.Popen(
        [sshd, "-D", "-f", "/dev/null", "-h", tmp_path / "host", *(f"-o{s}" for s in settings)]
    ) as server:
        for _ in range(100):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        yield port
        server.terminate()


def assert_passes_then_fails(bundle, target, **options):
    result = check(bundle, target, **options)
    assert result.exit_code == 0, (result.errors, result.targets)
    spoil(bundle)
    assert check(bundle, target, **options).exit_code == 1
    assert not [*bundle.parent.rglob("hit"), *Path().glob("hit"), *Path.home().glob("hit")]
    return result.targets[0]


def test_ssh(bundle, board, tmp_path, monkeypatch):
    python = put_on_path(tmp_path / "bin", monkeypatch, "it's $(touch hit)", sys.executable)
    entry = assert_passes_then_fails(bundle, f"ssh://{getpass.getuser()}@Board:{board}", python=str(python))
    assert list(entry["kernels"]) == ["xnnpack", "reference"] and entry["peak_memory_bytes"] > 0
    assert not any((tmp_path / "board").iterdir())


def test_ssh_failures_name_their_cause(bundle, board, tmp_path):
    def error(target, **options):
        result = check(bundle, target, **options)
        assert result.exit_code == 2
        return result.errors[0]

    assert "no-such-python" in error(f"ssh://Board:{board}", python="no-such-python")
    assert "gave no result" in error(f"ssh://Board:{board}", python="true")
    assert "ssh://[user@]host[:port]" in error("ssh://-oProxyCommand=false")
    (tmp_path / "known").write_text("")
    assert "Host key verification failed" in error(f"ssh://Board:{board}")


@pytest.mark.slow
def test_ssh_to_an_arm_board(bundle, board, request):
    program("qemu-aarch64")
    root = request.config.cache.mkdir("arm")
    if not (root / "python").exists():
        subprocess.run(["sh", STAND_INS / "make_arm_python.sh", root, sys.executable], check=True)
    entry = assert_passes_then_fails(bundle, f"ssh://Board:{board}", python=str(root / "python"), images=64)
    assert entry["kind"] == "emulated" and "aarch64" in entry["machine"]
    assert {name: verdict["exact"] for name, verdict in entry["kernels"].items()} == {
        "xnnpack": True,
        "reference": True,
    }


@pytest.fixture
def benchmark_model(tmp_path, monkeypatch):
    return put_on_path(
        tmp_path / "bin", monkeypatch, "benchmark model", sys.executable, STAND_INS / "benchmark_model.py"
    )


@pytest.fixture
def phone(tmp_path, monkeypatch):
    (tmp_path / "phone").mkdir()
    yield lambda state: put_on_path(
        tmp_path / "bin", monkeypatch, "adb", sys.executable, STAND_INS / "adb.py", tmp_path / "phone", state
    )
    assert not any((tmp_path / "phone").iterdir())


@pytest.mark.parametrize(("delegate", "files"), [("cpu", 5), ("gpu", 4)])
def test_adb(bundle, phone, benchmark_model, delegate, files):
    phone("ready")
    entry = assert_passes_then_fails(bundle, "adb:PHONE", benchmark_model=benchmark_model, delegate=delegate, images=3)
    assert len(entry["files"]) == files and entry["files"]["gate.tflite"]["load_ms"] == 1.5
    assert entry["latency_us"]["gate.tflite"]["p99"] != 800000  # that is the stand-in's warm-up


@pytest.mark.parametrize(
    ("state", "target", "options", "words"),
    [
        ("absent", "adb", {}, "Connect a device"),
        ("ready", "adb:OTHER", {}, "lists the serials"),
        ("unplugged", "adb", {}, "Reconnect"),
        ("ready", "adb", {"delegate": "nnapi"}, "did not take the model"),
        ("ready", "adb", {"benchmark_model": None}, "Pass --benchmark-model"),
        ("ready", "adb", {"benchmark_model": shutil.which("false")}, "gave no result"),
    ],
)
def test_adb_failures_name_their_cure(bundle, phone, benchmark_model, state, target, options, words):
    phone(state)
    result = check(bundle, target, images=1, **{"benchmark_model": benchmark_model} | options)
    assert result.exit_code == 2 and words in result.errors[0]


@pytest.mark.slow
def test_real_adb_and_adbd(bundle, benchmark_model, tmp_path):
    program("adb")
    bad, device = shutil.copytree(bundle, tmp_path / "bad"), tmp_path / "device"
    spoil(bad)
    device.mkdir()
    command = [
        program("unshare"),
        "-n",
        sys.executable,
        STAND_INS / "confined_adb.py",
        device,
        benchmark_model,
        bundle,
        bad,
    ]
    adbd = shutil.which("adbd", path="/usr/lib/android-sdk/platform-tools") or program("adbd")
    done = subprocess.check_output(command, env=os.environ | {"HOME": str(tmp_path), "ADBD": adbd}, timeout=300)
    absent, good, spoiled = json.loads(done)
    assert absent[0] == 2 and "Connect a device" in absent[1][0]
    assert (good, spoiled) == ([0, []], [1, []]) and not any(device.iterdir())


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    return lambda status: put_on_path(
        tmp_path / "bin", monkeypatch, "edgetpu_compiler", sys.executable, STAND_INS / "edgetpu_compiler.py", status
    )


@pytest.mark.parametrize("over_ssh", [False, True])
def test_coral(bundle, compiler, tmp_path, monkeypatch, request, over_ssh):
    compiler("Mapped to Edge TPU")
    python = put_on_path(
        tmp_path / "bin", monkeypatch, "tpu", "env", f"PYTHONPATH={STAND_INS / 'edge_tpu'}", sys.executable
    )
    target = f"coral:ssh://Board:{request.getfixturevalue('board')}" if over_ssh else "coral"
    entry = assert_passes_then_fails(bundle, target, python=str(python))
    # The stand-in reports a KiB for each file of its one command.
    assert [facts["on_chip_bytes"] for facts in entry["files"].values()] == [4096] * 4


@pytest.mark.skipif(bool(shutil.which("edgetpu_compiler")), reason="Coral's own tools are here")
def test_coral_never_falls_back_to_the_cpu(bundle, compiler):
    assert "edgetpu_compiler was not found" in check(bundle, "coral").errors[0]
    compiler("Operation not supported")
    assert "on the CPU: MEAN (Operation not supported)" in check(bundle, "coral").errors[0]
    compiler("Mapped to Edge TPU")
    assert "No Edge TPU could be opened" in check(bundle, "coral").errors[0]
