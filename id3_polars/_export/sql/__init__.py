"""Conditions and trees as SQL."""
