"""Errors, options, dtypes, column-name resolution and the entropy formula."""
