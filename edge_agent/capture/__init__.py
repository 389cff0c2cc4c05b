"""Interfaces, capture files and Zeek logs to packets or flows."""
