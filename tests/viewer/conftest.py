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


@pytest.fixture
def show(page, tmp_path):
    def show_html(*profiles, around="{}"):
        body = around.replace("{}", "".join(each._repr_html_() for each in profiles))
        path = tmp_path / "page.html"
        path.write_text(
            f"<!doctype html><meta charset=utf-8><body>{body}<div style='height:3000px'>", "utf-8"
        )
        page.goto(path.as_uri())
        return page.locator(".viewer")

    return show_html
