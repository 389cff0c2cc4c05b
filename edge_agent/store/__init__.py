"""What outlasts the process: one SQLite database in the state folder."""
