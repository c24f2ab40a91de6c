"""A fitted encoder: releasing rows, and keeping it on disk."""
