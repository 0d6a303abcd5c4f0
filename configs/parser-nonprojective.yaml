# The first-order parser with crossing arcs allowed: Chu-Liu-Edmonds, and the matrix-tree theorem for log-linear training.
extends: parser-first-order
projective: false
