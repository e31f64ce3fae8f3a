import pytest

from tests.feedback.site import running

FEEDBACK = {
    "spam": ["spam", "spam@example.org"],
    "ham": ["ham", "ham@example.org"],
    "traps": ["trap@example.org"],
    "secret": "sixteen characters or more",
    "trusted_networks": ["127.0.0.1"],
}


@pytest.fixture(scope="package")
def shared_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("feedback")
    with running(folder, train=True, feedback=dict(FEEDBACK), policy={"subject_tag": "[SPAM]"}) as site:
        yield site


@pytest.fixture
def site(shared_site):
    shared_site.begin()
    return shared_site
