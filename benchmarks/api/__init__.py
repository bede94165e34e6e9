"""The public functions that work on finished runs, and `image_benchmark`."""
