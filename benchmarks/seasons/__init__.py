"""Months of a made-up site, with jobs, staff hours, changing devices and attacks, through the self-taught engine."""
