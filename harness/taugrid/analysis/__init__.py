"""Run-level metrics, confidence intervals and comparisons. Nothing in this package prints."""
