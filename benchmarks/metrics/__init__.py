"""Scores that several benchmarks can share."""
