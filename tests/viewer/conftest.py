import pytest
from browser import chromium, watched_page


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    with watched_page(browser) as opened:
        yield opened


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    return expect
