"""What `federated_images` and `custom_images` share: rows, sampling, scores and pictures."""
