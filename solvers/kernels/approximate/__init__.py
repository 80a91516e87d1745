"""Propagation on join graphs, and samplers."""
