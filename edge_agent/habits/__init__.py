"""What each device usually does, kept as summaries that can be merged, and how a flow differs from that."""
