"""Leaderboards in every format, and the plots that several benchmarks share."""
