"""How messages travel. Nothing here is public."""
