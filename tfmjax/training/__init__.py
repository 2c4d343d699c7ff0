"""Pretraining, on synthetic and real tables."""
