"""Tables: files become `cells` of text, `values` are read from those, and a `schema` codes them."""
