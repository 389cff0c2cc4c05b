"""Normal traffic to training windows: the traffic as given, and imagined sites built from it."""
