"""Whole commands, from file to file, beside compiled peers."""
