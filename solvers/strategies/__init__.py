"""The solvers that choose among the methods, and the list of all solvers."""
