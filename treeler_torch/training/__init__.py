"""One training loop for every task and learner, with its optimisers, logs and saved models."""
