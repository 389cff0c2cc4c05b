"""Reads ahead of the engine on a second core, where there is one. Kernels let go of the interpreter's lock."""

import atexit
import os
import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from queue import Queue, ShutDown
from typing import Any

_SWITCH_SECONDS = 0.0002  # the reader needs the lock between kernels, and by default would wait 5 ms each time
_END = object()

Ready = Queue[tuple[Any, BaseException | None]]


def read_ahead[T](items: Generator[T]) -> Generator[T]:
    """The same items and the same exception. No item may share memory that a later one changes."""
    if (os.process_cpu_count() or 1) < 2:
        yield from items
        return
    first = list(islice(items, 1))  # this may compile, which Ctrl-C can interrupt only here
    with _reader(items) as ready:
        while first:
            yield first.pop()
        while (taken := ready.get())[0] is not _END:
            yield taken[0]
        if taken[1]:
            raise taken[1]


@contextmanager
def _reader(items: Generator[Any]) -> Iterator[Ready]:
    ready, usual_switch = Ready(1), sys.getswitchinterval()
    thread = threading.Thread(target=_read, args=(items, ready), name="reader", daemon=True)
    is_stopped = False

    def stop() -> None:
        nonlocal is_stopped
        is_stopped = True
        sys.setswitchinterval(usual_switch)
        ready.shutdown(immediate=True)
        if thread is not threading.current_thread():  # any thread may collect a stream that was left unfinished
            thread.join()

    sys.setswitchinterval(_SWITCH_SECONDS)
    thread.start()
    atexit.register(stop)  # no kernel may still run when Python frees its code
    try:
        yield ready
    finally:
        if not is_stopped:
            atexit.unregister(stop)
            stop()


def _read(items: Generator[Any], ready: Ready) -> None:
    with suppress(ShutDown), closing(items):
        try:
            for item in items:
                ready.put((item, None))
        except BaseException as error:  # if it is the queue's own, the next line raises it again
            ready.put((_END, error))
        else:
            ready.put((_END, None))
