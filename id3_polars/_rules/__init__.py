"""Conditions, rule lists, matching and rule statistics. None of these needs a tree."""
