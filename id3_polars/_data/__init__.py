"""From a source's columns to blocks of integer codes, in memory or on disk."""
