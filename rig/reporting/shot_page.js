// Draws the views that shot_page.py encoded. Jinja includes this file, so it must not contain its delimiters.
const COLOURS = ["#2b6cb0", "#dd8a1e", "#2f855a", "#6b46c1", "#0e9aa7", "#97633a"];
const RED = "#c53030", GREY = "#8792a2";
const TITLE_HEIGHT_PX = 28, MARGIN_BOTTOM_PX = 44;
const CONFIG = {
  responsive: true,
  displaylogo: false,
  doubleClick: "reset",
  modeBarButtons: [["zoom2d", "pan2d", "autoScale2d", "resetScale2d", "toImage"]],
};

const decodeBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
const decodeFloats = (text) => new Float32Array(decodeBase64(text).buffer);
// Plotly interprets HTML tags in labels.
const escapeLabel = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function decompressElement(id) {
  const stream = new Blob([decodeBase64(document.getElementById(id).textContent)]).stream();
  return new Response(stream.pipeThrough(new DecompressionStream("gzip"))).text();
}

function getPanelHeight(panel) {
  if (panel.style === "outputs") return 22 * panel.series.length + 4;
  return panel.title === "confirmation count" ? 40 : panel.is_optional ? 70 : 100;
}

function buildTrace(panel, series, index, yaxis) {
  const values = decodeFloats(series.values);
  const trace = {
    name: escapeLabel(series.name), x0: series.start_ms, dx: series.step_ms, y: values, yaxis, mode: "lines",
    line: { color: COLOURS[index % COLOURS.length], width: 1.3, shape: panel.style === "lines" ? "linear" : "hv" },
  };
  if (panel.style !== "outputs") return trace;
  return {
    ...trace,
    y: values.map((value) => 0.7 * value - index),
    text: Array.from(values, (value) => (value ? "closed" : "open")),
    hoverinfo: "text+name",
  };
}

function drawTimeline(section, view) {
  const checkedIndices = Array.from(section.querySelectorAll("input:checked"), (input) => Number(input.value));
  const panels = view.panels.filter((panel, index) => !panel.is_optional || checkedIndices.includes(index));
  const height = panels.reduce((sum, panel) => sum + getPanelHeight(panel) + TITLE_HEIGHT_PX, 0);
  const traces = [];
  const layout = {
    height: height + MARGIN_BOTTOM_PX + 20, margin: { l: 80, r: 10, t: 20, b: MARGIN_BOTTOM_PX },
    font: { size: 11 }, showlegend: false, uirevision: "constant", hovermode: "x unified", hoversubplots: "axis",
    xaxis: { title: { text: "Time from the first sample (ms)" }, anchor: "free", position: 0, zeroline: false, hoverformat: ".2f" },
    shapes: [], annotations: [],
  };
  let top = height;
  panels.forEach((panel, panelIndex) => {
    const suffix = panelIndex ? panelIndex + 1 : "", yref = `y${suffix}`;
    const bottom = top - TITLE_HEIGHT_PX - getPanelHeight(panel);
    const axis = { domain: [bottom / height, (top - TITLE_HEIGHT_PX) / height], fixedrange: true, zeroline: false, exponentformat: "SI", nticks: 5 };
    layout[`yaxis${suffix}`] = axis;
    top = bottom;
    traces.push(...panel.series.map((series, index) => buildTrace(panel, series, index, yref)));
    const title = panel.style === "lines" && panel.series.length > 1
      ? panel.series.map((series, index) => `<span style="color:${COLOURS[index % COLOURS.length]}">${escapeLabel(series.name)}</span>`).join(", ")
      : escapeLabel(panel.title);
    layout.annotations.push({
      text: `<b>${panel.owner}</b>: ${title}${panel.unit && ` (${escapeLabel(panel.unit)})`}${panel.threshold === null ? "" : `, threshold ${panel.threshold}`}`,
      xref: "paper", x: 0, xanchor: "left", yref: `${yref} domain`, y: 1, yanchor: "bottom", showarrow: false,
    });
    if (panel.threshold !== null) {
      layout.shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, yref, y0: panel.threshold, y1: panel.threshold, line: { color: RED, width: 1, dash: "dash" } });
    }
    if (panel.title === "confirmation count") axis.tickvals = [0, panel.threshold];
    if (panel.style !== "outputs") return;
    Object.assign(axis, {
      range: [0.85 - panel.series.length, 0.85], showgrid: false,
      tickvals: panel.series.map((_, index) => 0.35 - index), ticktext: panel.series.map((series) => escapeLabel(series.name)),
    });
    for (const [name, x0, x1] of view.windows_ms) {
      const index = panel.series.findIndex((series) => series.name.toLowerCase() === name.toLowerCase());
      if (index < 0) continue;
      layout.shapes.push({ type: "rect", name: "window", x0, x1, yref, y0: -0.1 - index, y1: 0.8 - index, fillcolor: "#2f855a30", line: { width: 0 }, layer: "below" });
    }
  });
  for (const [name, x, color, dash] of [["inception", view.inception_ms, "black", "dash"], ["decision", view.decision_ms, RED, "dot"]]) {
    if (x !== null) layout.shapes.push({ type: "line", name, x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color, dash, width: 1 } });
  }
  if (traces.length) layout.xaxis.range = [traces[0].x0, traces[0].x0 + traces[0].dx * traces[0].y.length];
  return Plotly.react(section.querySelector(".timeline"), traces, layout, CONFIG);
}

// Returns the initial axis ranges of an impedance plane. Load impedances would otherwise dwarf the zones.
function getImpedanceRanges(outlines, decisionPoints) {
  const distances = decisionPoints.map(([x, y]) => Math.hypot(x, y)).filter(Number.isFinite);
  const reaches = outlines.flatMap((outline) => [...outline.x, ...outline.y].map(Math.abs));
  const extent = Math.max(1.1 * Math.max(0, ...reaches), distances.length ? 1.5 * Math.min(...distances) : 1);
  const lowest = Math.min(-0.5 * extent, ...decisionPoints.flat().filter((value) => value > -extent).map((value) => 1.1 * value));
  return [lowest, extent];
}

function drawPlane(section, view) {
  if (!view.plane) return;
  const [startMs, endMs] = section.querySelector(".timeline").layout.xaxis.range;
  const outlines = Object.entries(view.plane.outlines).map(([name, points]) => ({
    name, x: decodeFloats(points.x), y: decodeFloats(points.y), mode: "lines", hoverinfo: "name",
    line: { color: GREY, width: 1.2, dash: /earth|unrestrained/.test(name) ? "dash" : "solid" }, showlegend: false,
  }));
  const decisionPoints = [];
  const trajectories = view.plane_series.map((series, index) => {
    const findIndex = (timeMs) => Math.max(0, Math.round((timeMs - series.start_ms) / series.step_ms));
    const x = decodeFloats(series.values.x), y = decodeFloats(series.values.y);
    const start = findIndex(startMs), end = Math.min(findIndex(endMs) + 1, x.length);
    decisionPoints.push([x[findIndex(view.decision_ms)], y[findIndex(view.decision_ms)]]);
    return {
      name: series.name, x: x.slice(start, end), y: y.slice(start, end), mode: end - start > 1000 ? "lines" : "lines+markers",
      text: Array.from({ length: end - start }, (_, k) => `${(series.start_ms + (start + k) * series.step_ms).toFixed(2)} ms`),
      line: { color: COLOURS[index], width: 1 }, marker: { size: 3 },
    };
  });
  const rings = {
    name: "deciding sample", x: decisionPoints.map(([x]) => x), y: decisionPoints.map(([, y]) => y), mode: "markers",
    marker: { symbol: "circle-open", size: 11, color: COLOURS, line: { width: 2 } }, showlegend: false,
  };
  const [xaxis, yaxis] = view.plane.axis_labels.map((text) => ({ title: { text }, rangemode: "tozero" }));
  if (view.plane.has_equal_scales) {
    xaxis.range = getImpedanceRanges(outlines, decisionPoints);
    Object.assign(yaxis, { range: [...xaxis.range], scaleanchor: "x" });
  }
  const layout = {
    height: 420, margin: { l: 55, r: 10, t: 40, b: 45 }, font: { size: 11 }, uirevision: "constant", xaxis, yaxis,
    legend: { orientation: "h", y: 1, yanchor: "bottom" },
  };
  return Plotly.react(section.querySelector(".plane"), [...outlines, ...trajectories, rings], layout, CONFIG);
}

async function showSelectedView(views) {
  const sections = document.querySelectorAll("section");
  const index = Math.max(0, views.findIndex((view) => `#${view.anchor}` === location.hash));
  const section = sections[index], view = views[index];
  sections.forEach((other) => (other.hidden = other !== section));
  if (section.dataset.state) return;
  section.dataset.state = "drawing";
  const timeline = await drawTimeline(section, view);
  await drawPlane(section, view);
  timeline.on("plotly_relayout", () => drawPlane(section, view));
  section.addEventListener("change", () => drawTimeline(section, view));
  section.dataset.state = "drawn";
}

const library = document.createElement("script");
library.textContent = await decompressElement("library");
document.head.append(library);
const views = JSON.parse(await decompressElement("plot-data"));
addEventListener("hashchange", () => showSelectedView(views));
await showSelectedView(views);
