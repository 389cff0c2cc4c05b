"""`desk --demo`. Sensors, devices, incidents and packets here are all made up, and nothing is detected."""
