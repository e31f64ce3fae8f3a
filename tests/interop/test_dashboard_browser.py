"""The dashboard in Debian's Chromium."""

import shutil
import tomllib

import pytest
from playwright.sync_api import expect, sync_playwright

from nbfilter.settings import build
from tests.harness import samples
from tests.harness.daemon import Daemon
from tests.web.client import Client

SCRIPT = "<script>document.title='run'</script><img src=x onerror=alert(1)>"
# The second switch leaves the browser no name to resolve, so it can reach nothing but our port.
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("browser"), web={}).train() as running:
        for number in range(100, 105):
            running.send(samples.spam(number))
            running.send(samples.ham(number))
        running.send(samples.message(samples.HAM, "long" * 70, "wide" * 40 + "@example.net"))
        running.send(samples.message(samples.HAM, SCRIPT))
        Client(running).sign_in().find("onerror")
        yield running


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@pytest.fixture
def page(browser, daemon):
    """Signed in by the printed link. A script error, a dialog or a blocked resource fails the test."""
    complaints = []
    with browser.new_context() as context:
        page = context.new_page()
        for event in "console", "pageerror", "dialog":
            page.on(event, lambda what: complaints.append(what))
        page.goto(daemon.run("dashboard").stdout.strip())
        yield page
    assert not complaints


def test_log_in_find_mark_and_undo(page, daemon):
    page.get_by_role("button", name="Sign out").click()
    page.get_by_label("Secret").fill((daemon.folder / "state/web-secret").read_text().strip())
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_text("Ready", exact=True)).to_be_visible()

    page.get_by_role("link", name="Messages").click()
    page.get_by_role("searchbox").fill("onerror")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="1 message")).to_be_visible()
    page.get_by_role("link", name=SCRIPT).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(SCRIPT)
    expect(page).to_have_title("Message · nbfilter")
    expect(page.locator("main script, main img")).to_have_count(0)

    page.get_by_role("button", name="Spam").click()
    expect(page.get_by_role("button", name="Spam")).to_have_attribute("aria-pressed", "true")
    assert daemon.status()["spam"] == 61

    page.get_by_role("link", name="History").click()
    page.get_by_role("listitem").filter(has_text=SCRIPT).get_by_role("button", name="Undo").click()
    expect(page.get_by_role("status")).to_have_text("Undid 1 report by dashboard.")
    assert daemon.status()["spam"] == 60


def test_moving_a_threshold_previews_its_effect_and_gives_valid_toml(page):
    def thresholds():
        return build(tomllib.loads(page.locator("pre").inner_text())).thresholds

    effect = page.locator("output[name=effect]")
    expect(effect).to_have_text("Tags 5 and rejects 0.")
    assert (thresholds().tag, thresholds().reject) == (0.9, None)

    page.get_by_label("Tag").press("ArrowLeft")
    assert (thresholds().tag, thresholds().reject) == (0.8, None)

    middle = int(page.get_by_label("Reject").get_attribute("max")) // 2
    page.get_by_label("Reject").fill(str(middle))
    expect(effect).to_have_text("Tags 0 (−5) and rejects 5 (+5).")
    assert (thresholds().tag, thresholds().reject) == (0.5, 0.5)

    for slider, key in ("Reject", "Home"), ("Tag", "End"):
        page.get_by_label(slider).press(key)
        assert 0 < thresholds().tag < 1


def test_no_page_is_wider_than_a_phone(page):
    page.set_viewport_size({"width": 340, "height": 700})
    for link in "Overview", "History", "Messages", "longlong":
        page.get_by_role("link", name=link).click()
        page.wait_for_load_state()
        assert page.locator("html").evaluate("html => html.scrollWidth") == 340, link
