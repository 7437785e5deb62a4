"""Terminal rendering of metrics, comparisons, diagnoses and rescoring results."""
