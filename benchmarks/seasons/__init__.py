"""Months of a made-up site, with jobs, staff hours, changing devices and attacks, through the self-taught engine."""

from edge_agent.startup import hurry

hurry()  # as the agent does, before NumPy is imported
