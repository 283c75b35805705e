"""The learner: from encoded rows to a tree. Start reading at `builder`."""
