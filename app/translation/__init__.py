"""From a request to a model, and from a solution to a result. Knows nothing of HTTP."""
