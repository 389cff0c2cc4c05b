"""Packets to bidirectional flow records."""
