"""Learns a table's schema under differential privacy.

All that is learnt follows from the columns' names, from the user's settings, and from noisy counts.
What a cell is counted as depends on that cell alone, and on earlier noisy counts.
"""
