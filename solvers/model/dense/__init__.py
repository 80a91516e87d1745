"""The fully connected term of a dense CRF, and the Gaussian filters that compute with it."""
