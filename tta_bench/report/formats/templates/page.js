// Sorting and filtering. The plots include only the visible rows.
const INITIAL_CURVE_COUNT = 4;
const filters = document.getElementById("filters");
const rankingSections = document.querySelectorAll("section.ranking");
const plotsByRanking = JSON.parse(document.getElementById("plots").textContent);
const getRows = section => [...section.querySelectorAll("tbody tr")];

function sortByColumn(header) {
  const section = header.closest("section"), isNumeric = header.classList.contains("number");
  const getSortKey = row => {
    const cell = row.cells[header.cellIndex];
    return isNumeric ? Number(cell.dataset.value) : cell.textContent;
  };
  // In a ranked column or the gain column, the first click sorts the best value to the top.
  const rows = getRows(section), [best, second] = [1, 2].map(rank =>
    rows.find(row => row.cells[header.cellIndex].classList.contains(`rank${rank}`)));
  const highestFirst = best && second ? getSortKey(best) > getSortKey(second) : "descending" in header.dataset;
  const descending = header.ariaSort ? header.ariaSort === "ascending" : highestFirst;
  const compare = isNumeric ? (a, b) => a - b : new Intl.Collator("en", {numeric: true}).compare;
  const isMissing = row => Number.isNaN(getSortKey(row));
  rows.sort((a, b) => isMissing(a) - isMissing(b) || (descending ? -1 : 1) * compare(getSortKey(a), getSortKey(b)) || a.dataset.row - b.dataset.row);
  section.querySelector("tbody").append(...rows);
  for (const other of header.parentElement.cells) other.ariaSort = null;
  header.ariaSort = descending ? "descending" : "ascending";
}

function applyFilters() {
  const {method, dataset = "", prompts = "", ...attributes} = Object.fromEntries(new FormData(filters));
  const searchTerms = method.toLowerCase().split(/\s+/).filter(Boolean);
  for (const section of document.querySelectorAll("section")) {
    const datasets = JSON.parse(section.dataset.datasets);
    for (const row of getRows(section)) {
      const name = row.querySelector(".name").textContent.toLowerCase();
      row.hidden = !(
        (!searchTerms.length || searchTerms.some(term => name.includes(term))) &&
        (!dataset || datasets.includes(dataset) || row.dataset.dataset === dataset) &&
        (!prompts || JSON.parse(row.dataset.prompts ?? "[]").includes(prompts)) &&
        Object.entries(attributes).every(([attribute, expected]) => !expected || row.dataset[attribute] === expected)
      );
    }
    section.hidden = getRows(section).every(row => row.hidden);
  }
  for (const article of document.querySelectorAll("article")) article.hidden = !article.querySelector("section:not([hidden])");
  document.getElementById("no-matches").hidden = Boolean(document.querySelector("article:not([hidden])"));
  plotsByRanking.forEach((plots, index) => showPlots(rankingSections[index], plots));
}

function showPlots(section, {labels, baselines, charts}) {
  const rows = getRows(section).filter(row => !row.hidden).map(row => Number(row.dataset.row)).sort((a, b) => a - b);
  const styles = labels.map((_, row) => getRowStyle(row, baselines.includes(row)));
  // Overlapping curves are unreadable, so initially only the best rows and the baseline are enabled.
  const enabledCurves = new Set(rows.filter((row, index) => index < INITIAL_CURVE_COUNT || baselines.includes(row)));
  const visibleRows = new Set(rows), legend = section.querySelector(".legend"), plots = section.querySelector(".plots");

  function drawCharts() {
    plots.replaceChildren();
    for (const chart of charts) {
      const includedRows = ["reliability", "stream"].includes(chart.kind) ? enabledCurves : visibleRows;
      const series = chart.series.filter(item => includedRows.has(item.row));
      if (!series.length) continue;
      const figure = appendElement(plots, "figure", {"data-chart": chart.name});
      appendElement(figure, "figcaption", {}, chart.title);
      drawChart(figure, chart, series, labels, styles);
    }
  }

  legend.replaceChildren();
  appendElement(legend, "p", {class: "note"}, "Click a method to show or hide its curves.");
  for (const row of rows) {
    const button = appendElement(legend, "button", {type: "button", "aria-pressed": enabledCurves.has(row)});
    appendElement(button, "i", {style: `color: ${styles[row].color}`}, styles[row].shape);
    button.append(labels[row]);
    button.onclick = () => {
      if (!enabledCurves.delete(row)) enabledCurves.add(row);
      button.ariaPressed = enabledCurves.has(row);
      drawCharts();
    };
  }
  drawCharts();
}

for (const header of document.querySelectorAll("th")) header.onclick = () => sortByColumn(header);
filters.elements.method.oninput = applyFilters;
for (const select of filters.querySelectorAll("select")) select.onchange = applyFilters;
filters.onsubmit = event => event.preventDefault();
applyFilters();
