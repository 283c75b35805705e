"""A tree as a shape plus counts: prediction, pruning to a size, and the saved format."""
