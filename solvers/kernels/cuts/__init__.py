"""Minimum cuts, and the moves that they decide."""
