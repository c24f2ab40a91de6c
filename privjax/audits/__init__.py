"""Judging an encoding with attackers that are trained afresh."""
