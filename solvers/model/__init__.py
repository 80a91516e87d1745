"""The model, what is known about it, and its builders."""
