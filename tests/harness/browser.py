"""Chromium, signed in to a real Airflow's UI."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 90_000


@contextmanager
def open_browser():
    if not (chromium := shutil.which("chromium")):
        reason = "Chromium is not on PATH. On Debian, `make browser` installs it, as root."
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        # No name resolves, so the browser can reach nothing but the test's own server.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        with playwright.chromium.launch(executable_path=chromium, args=[rules, "--no-proxy-server"]) as browser:
            yield browser


@contextmanager
def visit(airflow, folder):
    """Fails if the tab raised an error, broke its content policy or asked another server for anything."""
    with open_browser() as browser:
        visitor = Visitor(browser, airflow, folder)
        yield visitor
        assert visitor.faults == []


class Visitor:
    """`tab` is the Training tab's frame. Screenshots go to $TRAINJOBS_TEST_SCREENSHOTS, or else to `folder`."""

    def __init__(self, browser, airflow, folder):
        self.airflow, self.folder = airflow, Path(os.environ.get("TRAINJOBS_TEST_SCREENSHOTS", folder))
        self.page = browser.new_page(viewport={"width": 1920, "height": 1300})
        self.page.set_default_timeout(PATIENCE_MS)
        self.tab = self.page.frame_locator("iframe[title=Training]")
        self.training_links = self.page.get_by_role(
            "link", name="Training", exact=True
        )  # the tab, then the task's link
        self.faults = []
        self.page.on("pageerror", lambda error: "/trainjobs/" in (error.stack or "") and self.faults.append(error))
        self.page.on("console", lambda note: "Content Security Policy" in note.text and self.faults.append(note.text))
        self.page.on("request", self._check_origin)
        self.page.goto(f"{airflow.url}/auth/login")
        self.page.locator("input[name=username]").fill("viewer")
        self.page.locator("input[name=password]").fill(airflow.services.password)
        with self.page.expect_navigation(wait_until="commit"):
            self.page.locator("button[type=submit]").click()

    def _check_origin(self, request):
        if "/trainjobs/" in request.frame.url and not request.url.startswith(self.airflow.url):
            self.faults.append(f"The tab asked for {request.url}")

    def open(self, run, task, page="/plugin/training"):
        self.page.goto(f"{self.airflow.url}/dags/{run.dag_id}/runs/{quote(run.run_id, safe='')}/tasks/{task}{page}")

    def chart(self, selector):
        """What Chart.js draws there: each dataset's points, by its label."""
        script = "canvas => Object.fromEntries(Chart.getChart(canvas).data.datasets.map(set => [set.label, set.data]))"
        return self.tab.locator(selector).first.evaluate(script)

    def screenshots(self, name):
        for scheme, background in (("dark", "rgb(15, 22, 38)"), ("light", "rgb(255, 255, 255)")):
            self.page.emulate_media(color_scheme=scheme)
            expect(self.tab.locator("body")).to_have_css("background-color", background)
            self.page.screenshot(path=self.folder / f"{name}-{scheme}.png")
