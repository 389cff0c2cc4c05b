"""Test hosts in network namespaces, on a bridge that has no link or route to anything else."""

import contextlib
import os
import secrets
import signal
import subprocess
import tempfile
import time
from pathlib import Path

HOST_INTERFACE = "bed0"


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}")
        time.sleep(0.02)


def _ip(commands, *options):
    subprocess.run(["ip", *options, "-batch", "-"], input="\n".join(commands), text=True, check=True)


def _end(process):
    if process.returncode is None:  # not yet reaped, so the id of its group can't have been reused
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Network:
    """The host "sensor" holds the bridge, and sees every frame on `interface`."""

    interface = "br0"

    def __init__(self, hosts):
        self._numbers = {"sensor": 250, **hosts}
        self._prefix = f"cda-{os.getpid()}-{secrets.token_hex(3)}"

    def address(self, host):
        return f"192.168.77.{self._numbers[host]}"

    def namespace(self, host):
        if host not in self._numbers:
            raise KeyError(host)
        return f"{self._prefix}-{host}"

    def __enter__(self):
        self._cleanup = contextlib.ExitStack()
        with self._cleanup:  # undoes a build that fails halfway
            self.folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="testbed-")))
            self._build()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _build(self):
        for host in self._numbers:
            _ip([f"netns add {self.namespace(host)}"])
            self._cleanup.callback(_ip, [f"netns delete {self.namespace(host)}"])
        # A promiscuous bridge hands each frame that it forwards to its own interface too.
        switch = [f"link add {self.interface} type bridge mcast_snooping 0", f"link set {self.interface} promisc on"]
        for host in self._numbers.keys() - {"sensor"}:
            switch += [
                f"link add to-{host} type veth peer name {HOST_INTERFACE} netns {self.namespace(host)}",
                f"link set to-{host} addrgenmode none",
                f"link set to-{host} master {self.interface} up",
            ]
        _ip(switch, "-netns", self.namespace("sensor"))
        for host, number in self._numbers.items():
            device = self.interface if host == "sensor" else HOST_INTERFACE
            commands = [
                f"link set {device} addrgenmode none",  # no IPv6 solicitations at odd moments
                f"link set {device} address 02:00:00:00:00:{number:02x} up",
                f"address add {self.address(host)}/24 dev {device}",
                "link set lo up",
            ]
            _ip(commands, "-netns", self.namespace(host))

    def _inside(self, host, command):
        return ["ip", "netns", "exec", self.namespace(host), *map(str, command)]

    def run(self, host, *command, **options):
        """`subprocess.run` in a host. By default it captures text, checks the status and allows 120 s."""
        defaults = {"capture_output": True, "text": True, "check": True, "timeout": 120}
        return subprocess.run(self._inside(host, command), **defaults | options)

    def popen(self, host, *command, **options):
        """`subprocess.Popen` in a host, in text mode. The process and its children end with the network."""
        process = subprocess.Popen(self._inside(host, command), start_new_session=True, **{"text": True} | options)
        self._cleanup.enter_context(process)
        self._cleanup.callback(_end, process)
        return process

    @contextlib.contextmanager
    def capture(self, path):
        """Record what the sensor sees during the block as pcap, 128 bytes a packet."""
        with Path(path).open("wb") as file:
            command = ["dumpcap", "-q", "-P", "-s", 128, "-i", self.interface, "-w", "-"]
            dumpcap = self.popen("sensor", *command, stdout=file, stderr=subprocess.PIPE)
            if not any(line.startswith("File:") for line in dumpcap.stderr):
                raise RuntimeError(f"dumpcap could not capture on {self.interface}")
            yield
            time.sleep(0.6)  # dumpcap loses what the kernel has not yet handed over, which it does every 250 ms
            dumpcap.terminate()
            dumpcap.wait(60)
