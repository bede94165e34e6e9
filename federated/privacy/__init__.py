"""Differential privacy: a budget, the ledger that spends it, and the noise that it draws."""
