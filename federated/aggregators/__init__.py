"""How the clients' weights are combined: compression, server optimisers, drop-outs and privacy."""
