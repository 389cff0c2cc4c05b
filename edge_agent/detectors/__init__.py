"""Each detector turns a batch of traffic into findings."""
