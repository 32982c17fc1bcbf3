import shutil
import subprocess

import pytest

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")


def open_offline(page, profile):
    """The document as the browser built it, and the lines of its console."""
    offline = "--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking", "--disable-component-update"
    options = "--headless", "--no-sandbox", "--disable-gpu", "--enable-logging=stderr", f"--user-data-dir={profile}"
    command = [CHROMIUM, *offline, *options, "--dump-dom", page.as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", timeout=120, check=True)
    return done.stdout, [line for line in done.stderr.splitlines() if ":CONSOLE" in line]


def test_the_report_opens_offline_with_a_clean_console(report, flowers, tmp_path):
    page = report(flowers, "sweep", "-k", "1:6", "--truth", "last")
    document, console = open_offline(page, tmp_path / "profile")
    assert console == []
    assert "<h1>The data has 3 clear clusters.</h1>" in document
    assert "花弁の長さ" in document

    # The same check must notice a fault.
    page.write_text(page.read_text("utf-8").replace('d="M', 'd="Mnan', 1), "utf-8")
    assert open_offline(page, tmp_path / "profile")[1]
