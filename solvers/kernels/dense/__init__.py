"""The loops of a dense CRF. They work on planes: see `solvers.model.dense.filters`."""
