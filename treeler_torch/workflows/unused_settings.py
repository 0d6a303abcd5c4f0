"""Warnings about settings and templates that the user chose and that have no effect."""

import warnings
from collections.abc import Iterator

from treeler_torch.data.corpus import Corpus
from treeler_torch.errors import InputWarning
from treeler_torch.tasks import TASKS
from treeler_torch.workflows.config import Config


def warn_about_unused_settings(config: Config, base: Config | None, train: Corpus, has_dev: bool) -> None:
    """Warn about each value in `config` that has no effect, unless it comes from the built-in config `base`.

    Built-in configs cover many kinds of corpora, so it is normal that some of their templates do not apply.
    """
    for message in _iter_messages(config, base, train, has_dev):
        warnings.warn(message, InputWarning, stacklevel=3)


def _iter_messages(config: Config, base: Config | None, train: Corpus, has_dev: bool) -> Iterator[str]:
    builtin_templates = set(base.settings.templates()) if base else set()
    own_templates = [template for template in config.settings.templates() if template not in builtin_templates]
    for reason, (first, *others) in config.settings.find_unused_templates(own_templates, train).items():
        subject = f"the templates {first!r} and {len(others)} more have" if others else f"the template {first!r} has"
        yield f"{subject} no effect: {reason}"

    # A user's own task may use any key.
    reasons = config.settings.find_unused_keys() if config.task.name in TASKS else {}
    if config.training.warm_start:  # the saved model may have stages that these keys configure
        reasons = {key: reason for key, reason in reasons.items() if key not in config.settings.adjustable_keys}
    reasons |= {} if has_dev else {"patience": "there is no dev file"}
    reasons |= {"l2": "it applies between epochs, and epochs is 1"} if config.training.epochs == 1 else {}
    values, base_values = config.dump(), base.dump() if base else {}
    given_keys = config.settings.model_fields_set | config.training.model_fields_set
    for key, reason in reasons.items():
        if key in given_keys and values[key] and values[key] != base_values.get(key):
            yield f"the setting {key} has no effect: {reason}"
