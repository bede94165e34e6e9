"""The `federated_images` benchmark."""
