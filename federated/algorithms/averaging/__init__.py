"""FedAvg and its variants, which train one shared model."""
