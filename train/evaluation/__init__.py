"""Flow detectors on labelled traffic: one harness behind `edge-train evaluate` and `edge-train compare`."""
