"""Exact answers on any model of small width, by multiplying its tables pair by pair."""
