"""The audit: the published recipe and its ablations, under proper scores and under the old histogram harness."""
