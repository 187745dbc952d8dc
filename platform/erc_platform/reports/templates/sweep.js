"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const RELOAD_SECONDS = 15;
const CHOSEN = "#e8590c";
// The view is kept in the address, so that it outlasts a reload.
const view = new URLSearchParams(location.hash.slice(1));
const scored = data.trials.filter((trial) => trial.score !== null);

const asText = (value) => (value === null ? "-" : typeof value === "object" ? JSON.stringify(value) : String(value));
// Plotly reads tags and entities in its labels.
const inert = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const chosen = () => Number(view.get("trial") ?? data.best);
const percent = (trial) => 100 * trial.score;

function remember(changes) {
  for (const [name, value] of Object.entries(changes)) view.set(name, value);
  history.replaceState(null, "", `#${view}`);
}

const columns = [
  { name: "trial", value: (trial) => trial.number },
  { name: "dev F1", value: (trial) => trial.score, text: (trial) => (trial.score === null ? "-" : percent(trial).toFixed(2)) },
  ...data.axes.map((axis) => ({ name: axis.key, value: (trial) => trial.settings[axis.key] })),
  { name: "best epoch", value: (trial) => trial.epoch },
  { name: "epochs", value: (trial) => trial.curve.length },
  { name: "state", value: (trial) => trial.state },
];

function compare(a, b, descending) {
  if (a === null || b === null) return (a === null) - (b === null);
  const order = typeof a === "number" && typeof b === "number" ? a - b : asText(a).localeCompare(asText(b));
  return descending ? -order : order;
}

function drawLeaderboard() {
  const sorting = columns[view.get("sort")] ?? columns[1];
  const descending = view.get("order") !== "ascending";
  const table = document.getElementById("leaderboard");
  table.tHead.rows[0].replaceChildren(
    ...columns.map((column, index) => {
      const cell = document.createElement("th");
      const button = cell.appendChild(document.createElement("button"));
      button.textContent = column.name;
      if (column === sorting) cell.setAttribute("aria-sort", descending ? "descending" : "ascending");
      button.onclick = () => {
        remember({ sort: index, order: column === sorting && !descending ? "descending" : "ascending" });
        drawLeaderboard();
        table.tHead.querySelectorAll("button")[index].focus();
      };
      return cell;
    }),
  );
  table.tBodies[0].replaceChildren();
  for (const trial of data.trials.toSorted((a, b) => compare(sorting.value(a), sorting.value(b), descending))) {
    const row = table.tBodies[0].insertRow();
    row.classList.toggle("chosen", trial.number === chosen());
    for (const column of columns) row.insertCell().textContent = column.text?.(trial) ?? asText(column.value(trial));
    row.onclick = () => choose(trial.number);
  }
}

function choose(number) {
  remember({ trial: number });
  draw();
}

function plot(element, traces, height, layout) {
  const common = { height, showlegend: false, hovermode: "closest", margin: { l: 55, r: 20, t: 10, b: 45 } };
  Plotly.react(element, traces, { ...common, ...layout }, { displayModeBar: false, responsive: true });
  element.removeAllListeners("plotly_click");
  element.on("plotly_click", ({ points: [point] }) => point.customdata === undefined || choose(point.customdata));
}

function colour(trial) {
  if (trial.number === chosen()) return CHOSEN;
  const rank = scored.filter((other) => other.score < trial.score).length / Math.max(scored.length - 1, 1);
  return `rgba(31, 96, 196, ${0.12 + 0.75 * rank ** 2})`;
}

// The chosen trial is drawn last, above the others.
const layered = () => scored.toSorted((a, b) => (a.number === chosen()) - (b.number === chosen()) || a.score - b.score);

function line(trial, x, y) {
  const style = { color: colour(trial), width: trial.number === chosen() ? 3.5 : 1.5 };
  const hovertemplate = `trial ${trial.number}: ${percent(trial).toFixed(2)}<extra></extra>`;
  return { x, y, mode: x.length > 1 ? "lines" : "markers", line: style, customdata: x.map(() => trial.number), hovertemplate };
}

// Where a trial lies on an axis, from 0 to 1, and the axis's ticks.
function scale(axis, value) {
  const values = scored.map(value);
  if (axis.choices || values.some((each) => typeof each !== "number")) {
    const names = [...new Set([...(axis.choices ?? []), ...values].map(asText))];
    const at = (name) => (names.length > 1 ? names.indexOf(name) / (names.length - 1) : 0.5);
    return { names, place: (trial) => at(asText(value(trial))), ticks: names.map((name) => [at(name), name]) };
  }
  const log = Boolean(axis.log) && Math.min(...values) > 0;
  const [forward, back] = log ? [Math.log, Math.exp] : [Number, Number];
  const low = forward(Math.min(...values));
  const span = forward(Math.max(...values)) - low;
  const ticks = (span ? [0, 0.25, 0.5, 0.75, 1] : [0.5]).map((at) => [at, String(Number(back(low + at * span).toPrecision(3)))]);
  return { log, place: (trial) => (span ? (forward(value(trial)) - low) / span : 0.5), ticks };
}

function drawParallel() {
  const scales = [...data.axes.map((axis) => scale(axis, (trial) => trial.settings[axis.key])), scale({}, percent)];
  const places = scales.map((_, index) => index);
  const label = { showarrow: false, xanchor: "left", xshift: 3, bgcolor: "rgba(255, 255, 255, 0.8)", font: { size: 11 } };
  const titles = [...data.axes.map((axis) => inert(axis.key)), "dev F1"];
  const traces = layered().map((trial) => line(trial, places, scales.map((each) => each.place(trial))));
  plot(document.getElementById("parallel"), traces, 300, {
    xaxis: { tickvals: places, ticktext: titles, gridcolor: "#596273", zeroline: false, range: [-0.15, places.length - 0.8] },
    yaxis: { visible: false, range: [-0.06, 1.06] },
    annotations: scales.flatMap((each, x) => each.ticks.map(([y, text]) => ({ ...label, x, y, text: inert(text) }))),
    margin: { l: 20, r: 20, t: 10, b: 35 },
  });
}

function drawSlices() {
  const slices = document.getElementById("slices");
  data.axes.forEach((axis, index) => {
    const value = (trial) => trial.settings[axis.key];
    const { names, log } = scale(axis, value);
    const trials = layered();
    const trace = {
      x: trials.map((trial) => (names ? inert(asText(value(trial))) : value(trial))),
      y: trials.map(percent),
      customdata: trials.map((trial) => trial.number),
      mode: "markers",
      marker: {
        size: 8,
        color: trials.map((trial) => (trial.number === chosen() ? CHOSEN : "#1f60c4")),
        symbol: trials.map((trial) => (trial.state === "finished" ? "circle" : "circle-open")),
      },
      hovertemplate: "trial %{customdata}: %{y:.2f}<extra></extra>",
    };
    const type = names ? "category" : log ? "log" : "linear";
    const element = slices.children[index] ?? slices.appendChild(document.createElement("div"));
    plot(element, [trace], 250, {
      xaxis: { title: { text: inert(axis.key) }, type, zeroline: false, automargin: true, ...(log && { dtick: "D2", exponentformat: "e" }) },
      yaxis: { title: { text: "dev F1" } },
    });
  });
}

function drawImportance() {
  const shares = Object.entries(data.importance).toSorted((a, b) => a[1] - b[1]);
  const bars = { type: "bar", orientation: "h", x: shares.map(([, share]) => share), y: shares.map(([key]) => inert(key)) };
  const layout = { xaxis: { tickformat: ".0%" }, yaxis: { automargin: true, ticksuffix: " " } };
  if (shares.length) plot(document.getElementById("importance"), [{ ...bars, marker: { color: "#1f60c4" } }], 240, layout);
}

function drawCurves() {
  const traces = layered().map((trial) => line(trial, trial.curve.map((_, n) => n + 1), trial.curve.map((score) => 100 * score)));
  plot(document.getElementById("curves"), traces, 270, { xaxis: { title: { text: "epoch" } }, yaxis: { title: { text: "dev F1" } } });
}

function draw() {
  drawLeaderboard();
  if (scored.length) [drawParallel, drawSlices, drawImportance, drawCurves].forEach((each) => each());
}

draw();
if (data.running) setTimeout(() => location.reload(), 1000 * RELOAD_SECONDS);
