"""The exported network: its bundle, the backends that run it, and scoring flows with it."""
