"""Settings as the command line would give them."""

import pytest

from evenmix.config.compose import compose, for_hydra, hydra_session, to_config
from evenmix.errors import EvenmixError


def settings(*typed):
    with hydra_session():
        return to_config(compose(for_hydra(typed)))


def refusal(*typed):
    with pytest.raises(EvenmixError) as caught:
        settings(*typed)
    assert len(str(caught.value)) < 350
    return str(caught.value)
