"""Evaluation, drift, diff and explanations."""
