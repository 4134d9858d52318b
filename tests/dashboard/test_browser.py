"""The tab in the real TensorBoard and a real browser, on loopback."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.helpers import COMMAND

playwright = pytest.importorskip("playwright.sync_api")
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="needs Chromium")
OFFLINE = (
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
)
PATIENCE_MS = 120_000
NOTE = "<img src=x onerror=alert> & <script>alert</script>"
FOLDER = "a&lt;b" if sys.platform == "win32" else "<i>runs"


@contextmanager
def started(*command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def tensorboard(folder):
    """Yields its address."""
    arguments = ("--logdir", folder, "--host", "127.0.0.1", "--port", "0")
    with started(
        sys.executable, "-m", "tensorboard.main", *arguments, stderr=subprocess.PIPE
    ) as it:
        addresses = (re.search(r"http://127\.0\.0\.1:\d+/", line) for line in it.stderr)
        yield next(filter(None, addresses))[0]


@contextmanager
def browser_page():
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=BROWSER, args=OFFLINE)
        page = browser.new_page()
        page.set_default_timeout(PATIENCE_MS)
        # TensorBoard's own page may ask for fonts or scripts elsewhere.
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        yield page
        browser.close()


def test_the_tab_ranks_a_sweep_while_it_runs_and_keeps_text_as_text(tmp_path):
    (folder := tmp_path / FOLDER).mkdir()
    gate = "{_target_:tests.dashboard.gate.wait_for,file:go,rate:0.3}"
    sweep = (
        *("-m", "optimizer.lr=0.1,0.2,0.3", "train.total_steps=256", "eval.episodes=2"),
        *(f"train.callbacks=[{gate}]", f"note='{NOTE}'", "hydra.sweep.dir=sweep"),
        "env.num_envs=2",
    )
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with ExitStack() as stack:
        training = stack.enter_context(started(*COMMAND, *sweep, cwd=folder, env=variables))
        stack.callback((folder / "go").touch)
        address = stack.enter_context(tensorboard(tmp_path))
        page = stack.enter_context(browser_page())
        while not any(folder.glob("sweep/*/metrics.jsonl")):
            assert training.poll() is None
            page.wait_for_timeout(200)
        page.goto(f"{address}#rlgrad")
        tab = page.frame_locator("iframe")
        ranking = tab.locator(".ranking table").first.locator("tbody tr:has(td:nth-child(3))")

        ranking.nth(1).wait_for()
        tab.get_by_text("2 of 3 jobs have finished, 1 running").wait_for()
        names = sorted(row.split()[0] for row in ranking.all_inner_texts())
        assert names == ["optimizer.lr=0.1", "optimizer.lr=0.2"]
        assert training.poll() is None

        tab.get_by_text("all columns, settings and notes").click()
        (folder / "go").touch()
        ranking.nth(2).wait_for()  # without a reload
        assert tab.get_by_text(f"optimizer.lr=0.3: {NOTE}").is_visible()
        assert str(folder) in tab.locator(".progress").inner_text()
        assert tab.locator("main script, main i, img[src=x]").count() == 0
        assert tab.locator(".card img").evaluate("image => image.naturalWidth") > 0
        assert training.wait() == 0

        # TensorBoard reads its own files only every few seconds.
        while "CartPole" not in page.request.get(f"{address}data/plugin/scalars/tags").text():
            page.wait_for_timeout(200)
        page.goto("about:blank")
        page.goto(address)
        first_chart = page.locator("scalar-card tb-truncated-path").first
        assert re.sub(r"\s", "", first_chart.inner_text()) == "Score/CartPole-v1"
