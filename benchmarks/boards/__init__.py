"""Tables of results: which runs may be compared, how they rank, and how they are shown."""
