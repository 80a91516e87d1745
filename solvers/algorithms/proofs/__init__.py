"""Proving the optimum of any model: a bound, reductions, search, and branch and bound by toulbar2."""
