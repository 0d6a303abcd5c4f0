"""Feature extraction: templates, attributes, hashing, lexicons, n-grams and feature dicts."""
