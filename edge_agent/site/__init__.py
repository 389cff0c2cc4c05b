"""What the agent knows about its site: calibration, learning and the state folder."""
