"""Methods for clients that meet one task after another."""
