"""Rules that are not the paths of a tree: subgroup discovery, and decision lists from a tree."""
