"""Scored flows to incidents, and incidents to alerts."""
