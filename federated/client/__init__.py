"""Local training: how one client turns weights into better weights."""
