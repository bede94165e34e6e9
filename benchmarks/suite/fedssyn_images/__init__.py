"""Fedssyn on photographs, under strong label skew (Li et al., 2023)."""
