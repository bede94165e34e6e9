"""The `custom_images` benchmark."""
