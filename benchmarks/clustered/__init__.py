"""The `clustered_fashion_mnist` benchmark. `definition` declares it, and `pipeline` runs it."""
