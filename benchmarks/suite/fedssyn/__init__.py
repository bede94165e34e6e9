"""What the two benchmarks after Fedssyn (Li et al., 2023) share."""
