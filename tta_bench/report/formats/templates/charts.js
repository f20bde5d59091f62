// Draws one chart as SVG. User-supplied names are inserted only as text nodes.
const COLORS = ["#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f", "#bcbd22", "#17becf"];
const SHAPES = ["●", "■", "◆", "▲"], DASHES = ["", "6 3", "2 3", "8 3 2 3"];
const MARKER_PATHS = ["M-1 0a1 1 0 1 0 2 0a1 1 0 1 0-2 0", "M-.9-.9h1.8v1.8h-1.8z", "M0-1.2 1.2 0 0 1.2-1.2 0z", "M0-1.2 1.1.8h-2.2z"];
const WIDTH = 320, HEIGHT = 260, GAIN_ROW_HEIGHT = 28;

function getRowStyle(row, isBaseline) {
  const shape = Math.floor(row / COLORS.length) % SHAPES.length;
  const color = isBaseline ? "var(--foreground)" : COLORS[row % COLORS.length];
  return {color, shape: SHAPES[shape], markerPath: MARKER_PATHS[shape], dash: DASHES[shape]};
}

function appendElement(parent, tag, attributes, text = "") {
  const node = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

function createAxis(values, from, to, {isLogarithmic = false, margin = 0.06} = {}) {
  const transform = isLogarithmic ? Math.log10 : value => value;
  let low = transform(values.reduce((a, b) => Math.min(a, b))), high = transform(values.reduce((a, b) => Math.max(a, b)));
  const padding = (high - low) * margin || (low === high ? Math.abs(low) / 20 || 1 : 0);
  low -= padding;
  high += padding;
  const minStep = (high - low) / 7, power = 10 ** Math.floor(Math.log10(minStep));
  const step = isLogarithmic ? Math.ceil(minStep) : power * [1, 2, 5, 10].find(factor => factor * power >= minStep);
  const ticks = [];
  for (let index = Math.ceil(low / step); index * step <= high; index++) {
    ticks.push(Number((isLogarithmic ? 10 ** (index * step) : index * step).toPrecision(8)));
  }
  return {ticks, toPixel: value => from + (to - from) * (transform(value) - low) / (high - low)};
}

function drawChart(figure, chart, series, labels, styles) {
  const isGain = chart.kind === "gains", height = isGain ? 46 + GAIN_ROW_HEIGHT * series.length : HEIGHT;
  const box = {left: isGain ? 8 : 44, right: WIDTH - 12, top: 8, bottom: height - 38};
  figure.insertAdjacentHTML("beforeend", "<svg role='img'></svg>");
  const svg = figure.lastChild;
  svg.setAttribute("viewBox", `0 0 ${WIDTH} ${height}`);
  svg.setAttribute("aria-label", chart.title);
  const drawLine = (x1, y1, x2, y2, attributes, parent = svg) => appendElement(parent, "line", {x1, y1, x2, y2, ...attributes});
  const centered = {"text-anchor": "middle", "dominant-baseline": "central"};

  const fixedRange = chart.kind === "reliability" ? [0, 100] : null, margin = fixedRange ? 0 : 0.06;
  const xValues = fixedRange ?? series.flatMap(item => item.x).concat(isGain ? [0] : []);
  const isLogarithmic = chart.kind === "cost" && Math.max(...xValues) > 20 * Math.min(...xValues);
  // Include zero, so that a cost difference of one percent does not span the plot.
  if (chart.kind === "cost" && !isLogarithmic) xValues.push(0);
  const x = createAxis(xValues, box.left, box.right, {isLogarithmic, margin});
  for (const tick of x.ticks) {
    drawLine(x.toPixel(tick), box.top, x.toPixel(tick), box.bottom, {class: isGain && tick === 0 ? "guide" : "grid"});
    appendElement(svg, "text", {x: x.toPixel(tick), y: box.bottom + 11, ...centered}, tick);
  }
  appendElement(svg, "text", {x: (box.left + box.right) / 2, y: height - 9, ...centered}, chart.x_label);

  const y = isGain ? null : createAxis(fixedRange ?? series.flatMap(item => item.y), box.bottom, box.top, {margin});
  if (y) {
    for (const tick of y.ticks) {
      drawLine(box.left, y.toPixel(tick), box.right, y.toPixel(tick), {class: "grid"});
      appendElement(svg, "text", {x: box.left - 4, y: y.toPixel(tick) + 4, "text-anchor": "end"}, tick);
    }
    appendElement(svg, "text", {transform: `translate(6 ${(box.top + box.bottom) / 2}) rotate(-90)`, ...centered}, chart.y_label);
  }
  if (fixedRange) drawLine(box.left, box.bottom, box.right, box.top, {class: "guide"});

  series.forEach((item, index) => {
    const {color, markerPath, dash} = styles[item.row], group = appendElement(svg, "g", {class: "series"});
    const drawMarker = (x, y, size) => appendElement(group, "path", {d: markerPath, transform: `translate(${x} ${y}) scale(${size})`, style: `fill: ${color}`});
    const valuesText = item.x.length === 1 || isGain ? `: ${[...item.x, ...item.y].join(", ")}` : "";
    appendElement(group, "title", {}, labels[item.row] + valuesText);
    if (isGain) {
      const [gain, low = gain, high = gain] = item.x, rowY = box.top + GAIN_ROW_HEIGHT * index + 19;
      // Each label is above its interval, and extends towards the side with more space.
      const isInRightHalf = x.toPixel(gain) > WIDTH / 2, start = x.toPixel(isInRightHalf ? high : low);
      appendElement(group, "text", {x: start, y: rowY - 7, class: "label", "text-anchor": isInRightHalf ? "end" : "start"}, labels[item.row]);
      drawLine(x.toPixel(low), rowY, x.toPixel(high), rowY, {style: `stroke: ${color}; stroke-width: 2`}, group);
      const marker = drawMarker(x.toPixel(gain), rowY, 3.5);
      if (item.x.length === 1) marker.setAttribute("style", `fill: none; stroke: ${color}; stroke-width: 0.4`);
      return;
    }
    const points = item.x.map((value, pointIndex) => [x.toPixel(value), y.toPixel(item.y[pointIndex])]);
    appendElement(group, "polyline", {points: points.join(" "), style: `stroke: ${color}`, "stroke-dasharray": dash});
    if (fixedRange || points.length === 1) points.forEach(point => drawMarker(...point, fixedRange ? 2.5 : 4.5));
  });
}
