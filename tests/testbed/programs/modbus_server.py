"""A Modbus/TCP server that answers reads and writes of holding registers."""

import random
import socketserver
import struct


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        while len(request := self.rfile.read(12)) == 12:
            ident, unit, function, first, count = struct.unpack("!H4xBBHH", request)
            if function == 3 and count <= 125:
                values = [random.randint(228, 232), *range(first + 1, first + count)][:count]
                body = struct.pack(f"!BB{count}H", function, 2 * count, *values)
            elif function == 6:
                body = request[7:]
            else:
                body = bytes([function | 0x80, 1])
            self.wfile.write(struct.pack("!HHHB", ident, 0, 1 + len(body), unit) + body)


if __name__ == "__main__":
    socketserver.ThreadingTCPServer(("", 502), Handler).serve_forever()
