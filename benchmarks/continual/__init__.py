"""The `confedmade` benchmark. `definition` declares it, and `pipeline` runs it."""
