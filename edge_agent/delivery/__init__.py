"""Getting events and status to the tools that an operator already runs."""
