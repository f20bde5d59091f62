"""The HTML leaderboard, in headless Chromium. The tests are skipped if Chromium is not installed."""

import os
import shutil

import pytest
from stored_results import SPECIAL_CHARACTERS, store_result

from tta_bench import leaderboard

webdriver = pytest.importorskip("selenium.webdriver")
CHROMIUM_PATH, CHROMEDRIVER_PATH = shutil.which("chromium"), shutil.which("chromedriver")
pytestmark = pytest.mark.skipif(not (CHROMIUM_PATH and CHROMEDRIVER_PATH), reason="no Chromium")
CHROMIUM_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM_PATH
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for argument in [
        "--headless",
        "--disable-sync",
        "--window-size=1400,900",
        *CHROMIUM_FLAGS.split(),
        *(["--no-sandbox"] if is_root else []),
    ]:
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(CHROMEDRIVER_PATH)) as browser:
        browser.set_network_conditions(offline=True, latency=0, throughput=0)
        yield browser


@pytest.fixture(scope="module")
def page_url(tmp_path_factory):
    directory = tmp_path_factory.mktemp("page")
    for dataset in ("animals", SPECIAL_CHARACTERS):
        store_result(directory, "zeroshot", correct=5, dataset=dataset, seconds=600)
        store_result(
            directory, "tda", correct=30, dataset=dataset, access="embeddings", seconds=120, peak_memory_bytes=2 * 10**9
        )
        store_result(
            directory,
            SPECIAL_CHARACTERS,
            correct=60,
            dataset=dataset,
            seconds=6000,
            peak_memory_bytes=10**10,
            label_picked_accuracy=100,
        )
    leaderboard(directory, output=directory / "page.html", reported=True)
    return (directory / "page.html").as_uri()


@pytest.fixture
def page(browser, page_url):
    browser.get(page_url)
    yield browser
    assert browser.get_log("browser") == []  # The log would contain script errors and blocked requests.


def find_visible(parent, selector):
    elements = parent.find_elements("css selector", selector)
    return elements and elements[0].parent.execute_script(
        "return arguments[0].filter(e => e.checkVisibility())", elements
    )


def get_row_names(section):
    return [cell.text for cell in find_visible(section, "td.name")]


def select_filter(page, name, value):
    from selenium.webdriver.support.select import Select

    Select(page.find_element("name", name)).select_by_visible_text(value)


def test_headers_sort_by_value_with_missing_cells_last(page):
    ranking = find_visible(page, ".ranking")[0]

    def sort_by_column(header):
        ranking.find_element("xpath", f".//th/button[.='{header}']").click()
        return get_row_names(ranking)

    assert sort_by_column("s/image") == ["tda", "zeroshot", SPECIAL_CHARACTERS]
    assert sort_by_column("s/image") == [SPECIAL_CHARACTERS, "zeroshot", "tda"]
    assert sort_by_column("Peak GB") == ["tda", SPECIAL_CHARACTERS, "zeroshot"]
    assert sort_by_column("Peak GB") == [SPECIAL_CHARACTERS, "tda", "zeroshot"]
    assert sort_by_column("Gain [95%]") == [SPECIAL_CHARACTERS, "tda", "zeroshot"]
    assert sort_by_column("Method") == [SPECIAL_CHARACTERS, "tda", "zeroshot"]
    assert sort_by_column("Accuracy") == [SPECIAL_CHARACTERS, "tda", "zeroshot"]
    assert sort_by_column("Accuracy") == ["zeroshot", "tda", SPECIAL_CHARACTERS]


def test_filters_apply_to_rows_and_plots(page):
    select_filter(page, "dataset", "animals")
    (ranking,) = find_visible(page, ".ranking")
    select_filter(page, "access", "logits")
    assert (
        get_row_names(ranking) == get_row_names(find_visible(page, ".overview")[0]) == [SPECIAL_CHARACTERS, "zeroshot"]
    )
    page.find_element("name", "method").send_keys("ZERO")
    assert get_row_names(ranking) == ["zeroshot"]
    assert len(find_visible(ranking, "[data-chart=stream] .series")) == 1
    assert not find_visible(page, "#no-matches")
    page.find_element("name", "method").send_keys("x")
    assert (len(find_visible(page, "#no-matches")), find_visible(page, "section")) == (1, [])


def test_plots_are_drawn_and_names_are_escaped(page):
    ranking = find_visible(page, ".ranking")[0]
    series_counts = {
        figure.get_attribute("data-chart"): len(find_visible(figure, ".series"))
        for figure in find_visible(ranking, "figure")
    }
    assert series_counts == {"gains": 2, "accuracy-by-time": 3, "reliability": 3, "stream": 3}
    assert "NaN" not in ranking.get_attribute("innerHTML")
    assert find_visible(ranking, "h3")[0].text.startswith(SPECIAL_CHARACTERS)
    assert find_visible(ranking, "svg .label")[0].text == SPECIAL_CHARACTERS
    find_visible(ranking, ".legend button")[0].click()
    assert len(find_visible(ranking, "[data-chart=reliability] .series")) == 2
    find_visible(ranking, ".legend button")[0].click()
    assert len(find_visible(ranking, "[data-chart=reliability] .series")) == 3


def test_only_tables_scroll_horizontally_on_a_phone(page):
    phone_metrics = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": True}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone_metrics)
    width = page.execute_script("return document.documentElement.scrollWidth")
    accuracy_rect = page.find_element("css selector", ".ranking td:nth-child(3)").rect
    page.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert accuracy_rect["x"] + accuracy_rect["width"] < width == 360


def test_prompts_filter_matches_every_prompt_of_an_overview_row(page, tmp_path):
    results = [
        store_result(tmp_path, "a", correct=30, dataset=prompts, prompts=prompts) for prompts in ("single", "ensemble")
    ]
    leaderboard(results, output=tmp_path / "page.html")
    page.get((tmp_path / "page.html").as_uri())
    for prompts in ("single", "ensemble"):
        select_filter(page, "prompts", prompts)
        assert [get_row_names(section) for section in find_visible(page, "section")] == [["a"], ["a"]]
