"""Runs commands side by side with only loopback and a resolver of its own, and prints whom they tried to reach.

Start it with `unshare --net --mount`, in a scratch folder. Its argument is a JSON list of commands.
"""

import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from tests.testbed.network import wait_until

LINGER_SECONDS = 15  # ONNX Runtime's first upload comes about 12 s after it loads
# Keeps a finished command alive until its standard input closes.
LINGER = "import atexit, sys; atexit.register(sys.stdin.read); "


def start_resolver():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    assert len(Path("/proc/net/route").read_text().splitlines()) <= 1
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for name, text in {"resolv.conf": "nameserver 127.0.0.1\n", "nsswitch.conf": "hosts: files dns\n"}.items():
        Path(name).write_text(text)
        subprocess.run(["mount", "--bind", name, f"/etc/{name}"], check=True)
    server, asked = socket.socket(type=socket.SOCK_DGRAM), set()
    server.bind(("127.0.0.1", 53))

    def refuse_each():
        while True:
            query, client = server.recvfrom(512)
            labels, at = [], 12
            while query[at]:
                labels.append(query[at + 1 : at + 1 + query[at]].decode())
                at += 1 + query[at]
            asked.add(".".join(labels))
            server.sendto(query[:2] + b"\x81\x83" + query[4:], client)  # no such name

    threading.Thread(target=refuse_each, daemon=True).start()
    return asked


def unroutable():
    """How often something was addressed to the outside by number."""
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    ipv6 = Path("/proc/net/snmp6")
    counters = dict(line.split() for line in ipv6.read_text().splitlines()) if ipv6.exists() else {}
    return int(values[names.index("OutNoRoutes")]) + int(counters.get("Ip6OutNoRoutes", 0))


def has_loaded_the_runtime(process):
    assert process.poll() is None, process.args
    return "onnxruntime" in Path(f"/proc/{process.pid}/maps").read_text()


def main():
    asked = start_resolver()
    processes = [
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=sys.stderr) for command in json.loads(sys.argv[1])
    ]
    try:
        wait_until(lambda: all(map(has_loaded_the_runtime, processes)), "ONNX Runtime", 400)
        time.sleep(LINGER_SECONDS)
    finally:
        for process in processes:
            process.stdin.close()
            if "--iface" in process.args:
                process.terminate()
        statuses = [process.wait() for process in processes]
    with suppress(socket.gaierror):
        socket.getaddrinfo("control.test.", 443)  # shows that a look-up would have been seen
    print(json.dumps({"asked": sorted(asked), "unroutable": unroutable(), "statuses": statuses}))


if __name__ == "__main__":
    main()
