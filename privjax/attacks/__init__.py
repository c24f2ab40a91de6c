"""Attackers that are trained afresh. The audit, the checks of `erase` and sweeps share them."""
