import shutil

import pytest

import irbridge
from tests.report.networks import CALIBRATION, convolutional, transformer

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="package")
def browser():
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture(scope="package")
def tab(browser):
    return browser.new_page(has_touch=True)


@pytest.fixture
def opened(tab):
    """Opens a folder's report, and afterwards checks that it raised no error and asked for no other file."""
    troubles = []
    listeners = {
        "pageerror": lambda error: troubles.append(error),
        "console": lambda message: message.type == "error" and troubles.append(message.text),
        "request": lambda request: request.is_navigation_request() or troubles.append(request.url),
    }

    def opened(folder, width=1280):
        tab.set_viewport_size({"width": width, "height": 900})
        tab.goto((folder / "report.html").as_uri())
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield opened
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert troubles == []


@pytest.fixture(scope="package")
def reported(tmp_path_factory):
    """Converts a model, and returns the folder with its report.html and report.json, also if the models differ."""

    def reported(model, target, **options):
        folder = tmp_path_factory.mktemp("report")
        try:
            irbridge.convert(model, folder / target, report=[folder / "report.html", folder / "report.json"], **options)
        except irbridge.VerificationError:
            assert not (folder / target).exists()
        return folder

    return reported


@pytest.fixture(scope="package")
def encoder(reported):
    return reported(transformer(), "m.mlpackage", dims={"tokens": 6}, verify=True)


@pytest.fixture(scope="package")
def on_npu(reported):
    options = {"quantize": "int8", "calibration": CALIBRATION, "npu": "ethos-u55"}
    return reported(convolutional(), "m.tosa", verify=True, **options)


@pytest.fixture(params=["encoder", "on_npu"])
def either(request):
    return request.getfixturevalue(request.param)
