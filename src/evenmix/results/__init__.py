"""Metrics, figures, reports and comparisons."""
