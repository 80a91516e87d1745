"""Compiling and caching kernels, vector lanes, the thread pool and the count of memory."""
