"""Running a game: its batches, the loop, and checkpoints."""
