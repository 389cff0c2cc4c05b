import threading
from contextlib import contextmanager


@contextmanager
def in_thread(job):
    """Runs `job(stop)` meanwhile. The event is set at the end."""
    thread = threading.Thread(target=job, args=(stop := threading.Event(),))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
