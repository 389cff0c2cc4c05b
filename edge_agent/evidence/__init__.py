"""What is kept for looking into an incident: its packets, and a history of what each device did."""
