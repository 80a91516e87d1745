"""The kernels of `solvers.learning`."""
