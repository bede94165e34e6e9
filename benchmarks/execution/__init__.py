"""Turns a request into jobs, and each job into a result."""
