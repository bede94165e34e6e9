"""What `benchmarks.check` tries on a generator."""
