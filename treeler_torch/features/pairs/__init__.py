"""Features of a pair of entities: the words around them, and the syntactic paths between them."""
