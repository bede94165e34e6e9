"""A user's own images, from arrays or from folders of files."""
