"""Local training: a client's batches, optimiser and gradient steps."""
