"""The `ud` task, from raw text to all the columns of CoNLL-U, and its stages."""
