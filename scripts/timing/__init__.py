"""The code behind `scripts/speed`."""
