"""TCP conversations with true sequence numbers, segmentation, delayed acknowledgements and some loss."""

import struct

from tests.scenarios.wire import TCP

FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
CLIENT, SERVER = 0, 1
MSS = 1420
_HEADER = struct.Struct("!HHIIBBHI")
_MSS_OPTION = b"\x02\x04\x05\xb4"
_TIMESTAMP = b"\x01\x01\x08\x0a" + bytes(8)


class Connection:
    """Each call adds packets at the time `t` and moves it on. Set `t` to let the connection idle."""

    def __init__(self, wire, t, client, server, port, source_port=None):
        self.wire, self.t, self.hosts = wire, t, (client, server)
        self.ports = (source_port or wire.source_port(client), port)
        self.seq = [wire.rng.getrandbits(32), wire.rng.getrandbits(32)]
        self.options = b"" if client.embedded or server.embedded else _TIMESTAMP
        self.loss = 0.01 if server.role == "outside" else 0.002

    def segment(self, side, flags, size=0, head=b"", again=False):
        other, options, length = 1 - side, self.options, size + bool(flags & (SYN | FIN))
        if flags & SYN:
            options = _MSS_OPTION + (options and b"\x04\x02" + options[2:] + b"\x01\x03\x03\x07")
        elif flags & RST:
            options = b""
        self.seq[side] += 0 if again else length
        seq, ack = (self.seq[side] - length) & 0xFFFFFFFF, self.seq[other] & 0xFFFFFFFF if flags & ACK else 0
        offset = (20 + len(options)) << 2
        header = _HEADER.pack(self.ports[side], self.ports[other], seq, ack, offset, flags, 64240, 0) + options
        self.wire.ip(self.t, self.hosts[side], self.hosts[other], TCP, header + head, len(header) + size)

    def answer(self, side, flags):
        self.t += self.wire.lag(self.hosts[side])
        self.segment(side, flags)

    def probe(self):
        """Send one SYN and its answer. True if the port is open."""
        self.segment(CLIENT, SYN)
        is_open = self.ports[SERVER] in self.hosts[SERVER].ports
        self.answer(SERVER, SYN | ACK if is_open else RST | ACK)
        return is_open

    def open(self, may_fail=True):
        """Shake hands. False if the server refuses, is down or, now and then, just doesn't answer."""
        self.wire.contact(self.t, *self.hosts)
        if not self.wire.is_up(self.hosts[SERVER], self.t) or (may_fail and self.wire.rng.random() < self.loss):
            for attempt in range(3):
                self.segment(CLIENT, SYN, again=attempt > 0)
                self.t += 2**attempt
            return False
        if is_open := self.probe():
            self.answer(CLIENT, ACK)
        return is_open

    def send(self, side, size, head=b"", rate=2e6, acknowledged=True):
        """Send `size` bytes that start with `head`, at about `rate` bytes a second."""
        random, size = self.wire.rng.random, int(size)
        self.t += self.wire.lag(self.hosts[side])
        for number, left in enumerate(range(size, 0, -MSS)):
            part = min(left, MSS)
            self.segment(side, ACK if left > MSS else PSH | ACK, part, head)
            if random() < self.loss:
                self.t += 0.2 if size <= MSS else 0.01
                self.segment(side, PSH | ACK, part, head, again=True)
            self.t += part / rate * (0.5 + random())
            if number % 2 and left > MSS:
                self.segment(1 - side, ACK)
            head = b""
        if acknowledged:
            self.answer(1 - side, ACK)

    def ask(self, request, response):
        """A request and its response, each as (size, first bytes)."""
        self.wire.contact(self.t, *self.hosts)
        self.send(CLIENT, *request, acknowledged=False)
        self.send(SERVER, *response)

    def close(self, side=CLIENT):
        if self.wire.rng.random() < 0.04:
            self.answer(side, RST | ACK)
            return
        self.answer(side, FIN | ACK)
        self.answer(1 - side, FIN | ACK)
        self.answer(side, ACK)
