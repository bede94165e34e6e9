"""Grids of runs: their files, the experiments that ship as such files, and their reports."""
