"""Everything that runs on the device: capture, flows, features, inference, incidents, delivery and state."""
