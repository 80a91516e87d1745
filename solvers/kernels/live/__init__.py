"""Mending a kept solution where its model has changed."""
