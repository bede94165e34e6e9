"""What a federated method is written against: `Protocol`, `Federation` and `Client`."""
