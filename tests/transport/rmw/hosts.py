"""Two hosts made of namespaces, which nothing outside a test can reach."""

import contextlib
import os
import shutil
import subprocess
import uuid

import pytest

from tests.remote import ROOT


class Host:
    """A network and a mount namespace, with a boot id and a runtime directory of its own."""

    def __init__(self, folder, address, enter_user=None):
        self.address, self._folder = address, folder
        folder.mkdir()
        (folder / "boot_id").write_text(f"{uuid.uuid4()}\n")
        script = 'mount --bind "$0" /proc/sys/kernel/random/boot_id && ip link set lo up && echo && exec cat'
        unshare = [*enter_user, "unshare", "-nm"] if enter_user else ["unshare", "-rnm"]
        pipe = subprocess.PIPE
        self._keeper = subprocess.Popen(
            [*unshare, "sh", "-c", script, folder / "boot_id"],
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            text=True,
        )
        if not self._keeper.stdout.readline():
            pytest.skip(f"cannot make namespaces: {self._keeper.communicate()[1].strip()}")
        self.pid = str(self._keeper.pid)
        self.enter_user = ["nsenter", "-t", self.pid, "-U", "--preserve-credentials"]
        self._enter = [*self.enter_user, "-n", "-m", f"--wd={ROOT}"]

    def ip(self, arguments):
        done = subprocess.run([*self._enter, "ip", *arguments.split()], capture_output=True, text=True)
        if done.returncode:
            pytest.skip(f"cannot join namespaces by a veth pair: {done.stderr.strip()}")

    def options(self, zenoh="", rmw="rmw_zenoh_cpp"):
        """For `spawn`. The process restarts inside: one with threads cannot enter a user namespace."""
        before = (
            "import sys\n"
            f"if os.readlink('/proc/self/ns/net') != {os.readlink(f'/proc/{self.pid}/ns/net')!r}:\n"
            f"    os.execvp('nsenter', {self._enter!r} + sys.orig_argv)"
        )
        env = {
            "RMW_IMPLEMENTATION": rmw,
            "ROSBUF_RUNTIME_DIR": str(self._folder / "graph"),
            "ZENOH_CONFIG_OVERRIDE": zenoh,
        }
        return {"before": before, "env": env}

    def close(self):
        self._keeper.communicate()


@contextlib.contextmanager
def two_hosts(folder):
    """Joined by a veth pair, and to nothing else."""
    if missing := [tool for tool in ("unshare", "nsenter", "mount", "ip") if not shutil.which(tool)]:
        pytest.skip(f"needs {', '.join(missing)} (util-linux, mount and iproute2)")
    with (
        contextlib.closing(Host(folder / "a", "10.71.0.1")) as a,
        contextlib.closing(Host(folder / "b", "10.71.0.2", a.enter_user)) as b,
    ):
        a.ip(f"link add wire type veth peer name wire netns {b.pid}")
        for host in (a, b):
            host.ip(f"address add {host.address}/24 dev wire")
            host.ip("link set wire up")
            host.ip("route add default dev wire")
        yield a, b
