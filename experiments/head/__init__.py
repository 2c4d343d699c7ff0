"""Trains the head alone, on its inputs for many tables, which are computed once."""
