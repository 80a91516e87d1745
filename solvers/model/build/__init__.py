"""Turns arrays as users have them into a checked `Model`."""
