"""Computations whose fastest form differs by backend. Each form is tested against a plain one."""
