"""Passes that build, check and describe a model."""
