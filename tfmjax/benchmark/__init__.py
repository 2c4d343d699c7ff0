"""Batch evaluation: the protocol, metrics, rivals, seals, the board and the ladder."""
