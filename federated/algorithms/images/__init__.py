"""Image generators that do not average one model's weights."""
