"""The operator's commands, as functions on a state folder."""
