"""The `clustered_fashion_mnist` benchmark."""
