"""The agent on a live interface: the threads, the clock, the disk and their faults."""
