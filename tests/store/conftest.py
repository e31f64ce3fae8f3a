from contextlib import ExitStack

import pytest

from nbfilter import settings
from nbfilter.engine import Engine


@pytest.fixture
def node(redis_server, tmp_path):
    """Makes engines that share one Redis, as separate nodes would."""
    with ExitStack() as stack:

        def make(redis=None, **sections):
            redis = {"url": redis_server.url, "budget": "8 MB"} | (redis or {})
            values = {"state_dir": tmp_path, "redis": redis, **sections}
            return stack.enter_context(Engine.open(settings.build(values)))

        yield make
