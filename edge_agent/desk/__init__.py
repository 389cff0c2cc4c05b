"""`edge-agent desk`: a fleet's incidents, devices and health as web pages. Only it needs the `desk` extra."""
