"""Sparse linear models: weight tables, scorers and the engines that run them. Independent of inference."""
