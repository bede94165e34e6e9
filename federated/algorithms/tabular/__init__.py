"""Differentially private synthesisers of tables."""
