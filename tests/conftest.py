import os
import signal

import pytest
from huggingface_hub.constants import HF_HOME
from support import FakePool, shapes, write_folders

import gpnas
from gpnas import registry
from gpnas.data.pretrained import WeightsUnavailable, locate
from gpnas.training.environment import DEFAULTS

os.environ.update({**DEFAULTS, **os.environ})


@pytest.fixture(scope="session", autouse=True)
def private_trust_store(tmp_path_factory):
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("user"))
    os.environ["XDG_CACHE_HOME"], os.environ["HF_HOME"] = str(tmp_path_factory.mktemp("cache")), HF_HOME


@pytest.fixture(autouse=True)
def restored_process_state():
    registry.built_in()
    declared, handlers = (
        dict(registry.declared),
        {one: signal.getsignal(one) for one in (signal.SIGINT, signal.SIGTERM)},
    )
    yield
    for key in [key for key in registry.declared if key not in declared and not key[0].startswith("gpnas")]:
        del registry.declared[key]
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    return write_folders(tmp_path_factory.mktemp("shapes"), *shapes())


@pytest.fixture(scope="session")
def mobilenet():
    try:
        return locate(registry.built_in()["mobilenet_v3"].pretrained)
    except WeightsUnavailable:
        pytest.skip("the weights of mobilenet_v3 cannot be fetched")


@pytest.fixture
def fake(monkeypatch):
    """Replaces the workers. `fake.jobs` lists what they were asked to do."""
    pool = type("Pool", (FakePool,), {"jobs": []})
    monkeypatch.setattr("gpnas.run.session.Pool", pool)
    return pool


@pytest.fixture
def search(fake, tmp_path):
    """A search with the fake trainer, by default of networks that train."""

    def run(name="run", data=None, **settings):
        settings = {"backbones": [], "exclude": ["closed_form"], "workers": 3, **settings}
        return gpnas.search(shapes(side=32) if data is None else data, out=tmp_path / name, progress=False, **settings)

    return run
