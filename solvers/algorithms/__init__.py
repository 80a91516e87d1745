"""What the methods share: cuts, forests, message passing, elimination, proofs and the best labeling so far."""
