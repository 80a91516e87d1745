"""Elimination, and the bound that proofs start from."""
