"""Builds a generator from its settings, runs its rounds, and draws samples from it."""
