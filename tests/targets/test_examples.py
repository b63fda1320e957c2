"""The commands of the examples' READMEs, and the page in a browser."""

import os
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from backend import harness
from driver.conftest import on_path  # noqa: F401 (a fixture)
from driver.test_examples import example  # noqa: F401 (a fixture)
from targets import emulated

from nnkiln import targets
from nnkiln.toolchain.emulators import emulator_for

QUIET_BROWSER = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync
    --disable-background-networking --disable-component-update --virtual-time-budget=10000"""


def test_the_cortex_m_image_reads_its_digit(example):  # noqa: F811
    emulated.need(missing=emulator_for(targets.find("cortex-m4")).missing())
    assert example("cortex_m").endswith("read as 8\n")


def test_the_page_reads_its_digit(example, tmp_path):  # noqa: F811
    emulated.need(missing=emulator_for(targets.find("wasm")).missing(), programs=["chromium"])
    example("wasm")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "wasm")
    flags = [*QUIET_BROWSER.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/index.html"
        page = harness.output_of("chromium", *flags, "--dump-dom", address, timeout=120)
        server.shutdown()
    assert re.search(r"<output>read as 8 \(\d+\.\d%\)</output>", page.decode())
