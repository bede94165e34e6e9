"""The `flaim` benchmark. `definition` declares it, and `pipeline` runs it."""
