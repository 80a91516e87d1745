"""Estimates of marginals, min-marginals and ln Z, and samples, where the exact ones are out of reach."""
