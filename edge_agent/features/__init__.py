"""Flow records to the windows that the network reads. Training and the device share all of it."""
