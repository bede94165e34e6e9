"""Methods that train one model for each cluster of clients."""
