"""Classifying pairs of entities."""
