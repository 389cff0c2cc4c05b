"""Packets to operations: what is asked inside a connection, of which object, and whether it was refused."""
