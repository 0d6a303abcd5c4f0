"""Learners: a loss and an optimiser, independent of any structure."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from treeler_torch.losses import crf_loss, hinge_loss, perceptron_loss


@dataclass(frozen=True)
class Learner:
    """The method that fits a task's weights.

    Attributes:
        name: for the logs and the saved model's record.
        loss: called as `loss(structure, gold, reduction="sum")`, as the library's own losses are.
        adaptive: whether linear weights take AdaGrad's steps, or plain gradient descent's.
        learning_rate, batch_size: the defaults for those settings.
        one_rival: declares that each sentence's gradient is the difference of two structures. It has no effect,
            since the sparse engines skip the parts without a gradient anyway.
        probabilistic: whether the loss makes the scores log-probabilities, which then need no temperature.
    """

    name: str
    loss: Callable[..., Tensor]
    adaptive: bool = True
    learning_rate: float = 0.1
    batch_size: int = 32
    one_rival: bool = False
    probabilistic: bool = False


LEARNERS = {
    learner.name: learner
    for learner in [
        # Collins 2002. Its steps are not scaled, so in a large batch frequent features overshoot.
        Learner("perceptron", perceptron_loss, adaptive=False, learning_rate=1.0, batch_size=4),
        Learner("max-margin", hinge_loss, learning_rate=0.03),  # Taskar et al. 2003
        Learner("log-linear", crf_loss, probabilistic=True),  # Lafferty et al. 2001
    ]
}
