"""Shortens the time that a command takes to start. Call it before NumPy and Numba are imported."""

import atexit
import gc
import os

USUAL_GC_THRESHOLD = gc.get_threshold()


def hurry() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are small: more threads would only spin
    # Importing Numba makes a great many objects and no garbage, and at exit there is no point in looking for any.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
