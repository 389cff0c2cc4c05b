"""Comparisons of detectors: shared metrics, plots and resumable runs, and the studies on plain tables."""
