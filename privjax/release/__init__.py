"""Releasing rows: noise that is fixed per row, differentially private noise, and chunking."""
