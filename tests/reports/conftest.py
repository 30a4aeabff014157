"""Fixtures that open an HTML report in Chromium."""

import os
import shutil

import pytest

from pytest_rcti.reports import get_renderer


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not program:
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def rendered_pages():
    """The HTML of each run by its `repr`, because drawing the plots dominates a test's time."""
    return {}


@pytest.fixture
def open_page(browser, rendered_pages, tmp_path):
    pages, errors = [], []

    def open_page(run, width=768, has_scripts=True, **media):
        path, requests, key = tmp_path / "page.html", [], repr(run)
        if key not in rendered_pages:
            rendered_pages[key] = get_renderer("html")(run)
        path.write_text(rendered_pages[key], "utf-8")
        viewport = {"width": width, "height": 900}
        page = browser.new_page(offline=True, java_script_enabled=has_scripts, viewport=viewport)
        pages.append(page)
        page.emulate_media(**media)
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(path.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        return page

    yield open_page
    for page in pages:
        page.close()
    assert errors == []
