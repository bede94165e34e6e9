"""The `confedmade` benchmark."""
