"""Constituency trees in the Penn Treebank's brackets: reading, writing, binarising and scoring them."""
