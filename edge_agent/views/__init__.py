"""What people read: the fleet view in a terminal and the HTML report."""
