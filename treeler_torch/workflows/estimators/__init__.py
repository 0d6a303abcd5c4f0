"""scikit-learn estimators. They need the `sklearn` extra."""

try:
    from treeler_torch.workflows.estimators.classifier import LinearClassifier
    from treeler_torch.workflows.estimators.tagger import CRFTagger
except ModuleNotFoundError as error:
    error.add_note('The estimators need an extra: run pip install ".[sklearn]" in a clone of treeler-torch.')
    raise

__all__ = ["CRFTagger", "LinearClassifier"]
