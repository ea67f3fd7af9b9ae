"""Settings as the command line would give them."""

import pytest

from evenmix.errors import EvenmixError
from evenmix.training.compose import compose, hydra_session, to_config
from evenmix.training.overrides import for_hydra


def settings(*typed):
    with hydra_session():
        composed = compose(for_hydra(typed, sweep=False))
        return to_config(composed, composed.hydra)


def refusal(*typed):
    with pytest.raises(EvenmixError) as caught:
        settings(*typed)
    assert len(str(caught.value)) < 350
    return str(caught.value)
