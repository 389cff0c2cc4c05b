"""Commands and answers on their way between the broker's thread and the agent's. Both ways are bounded."""

from collections import deque
from collections.abc import Callable

from edge_agent.delivery.sensor import ANSWERS

KEEP_SESSION_S = 7 * 86400  # the broker holds commands this long for a sensor that is away
MAX_COMMAND_BYTES = 8 << 20
MAX_WAITING = 1000
MAX_WAITING_BYTES = 16 << 20
PART_BYTES = 96 << 10  # AWS IoT takes no more than 128 KiB


class Mailbox:
    def __init__(self) -> None:
        self.is_open = False  # only then does the publisher subscribe
        self.commands: deque[tuple[bytes, bool]] = deque()  # with the retain flag
        self.answers: deque[tuple[str, bytes]] = deque()  # the topic's end, and a part
        self.turned_away = 0
        self.wake: Callable[[], None] = lambda: None  # the broker's thread
        self.announce: Callable[[], None] = lambda: None  # a command, to the agent's

    def receive(self, payload: bytes, is_retained: bool) -> None:
        waiting = sum(len(each) for each, _ in self.commands.copy())
        if len(self.commands) >= MAX_WAITING or waiting + len(payload) > MAX_WAITING_BYTES:
            self.turned_away += 1
        elif payload:  # an empty one only clears a retained message
            self.commands.append((payload, is_retained))
            self.announce()

    def answer(self, command: str, payload: bytes) -> None:
        """Dropped if too many wait already. The operator is then told that there was no answer."""
        if len(self.answers) < MAX_WAITING and sum(len(each) for _, each in self.answers.copy()) < MAX_WAITING_BYTES:
            starts = range(0, len(payload), PART_BYTES)
            for number, start in enumerate(starts, 1):
                self.answers.append((f"{ANSWERS}/{command}/{number}/{len(starts)}", payload[start:][:PART_BYTES]))
            self.wake()
