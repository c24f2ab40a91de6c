"""Labels, splits and files."""
