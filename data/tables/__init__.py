"""Reads tables: `cells` holds a file's texts, `values` parses them, a `schema` encodes them."""
