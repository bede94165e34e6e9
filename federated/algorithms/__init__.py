"""The built-in federated algorithms, one in each file."""
