"""Opens the privacy ledger of a run, states its guarantee, and keeps account of releases."""
