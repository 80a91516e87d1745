"""Exact methods for any model: elimination, reductions, and branch and bound by toulbar2."""
