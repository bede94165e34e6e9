"""Ways to train a model by gradients, one a file."""
