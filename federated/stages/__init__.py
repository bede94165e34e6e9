"""What can happen to weights between clients and server, whatever the model."""
