"""The `flaim` benchmark."""
