"""The `custom_images` benchmark. `definition` declares it, and `pipeline` runs it."""
