"use strict";
const { corpora, systems, task, metric } = JSON.parse(document.getElementById("data").textContent);
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b4c9a", "#555555"];
const DIALOGUES_AT_ONCE = 15;
const byId = (id) => document.getElementById(id);

// Strings become text nodes, so nothing that a user wrote is read as markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Plotly reads a few HTML tags in names.
const escaped = (text) => make("span", {}, text).innerHTML;
const partsOf = (label) => (task === "classes" ? [label] : (label ?? "").split(";"));

function drawScatter(target) {
  const traces = systems.map((system, index) => {
    const place = system.labels.indexOf(target);
    const value = (label) => parseFloat(partsOf(label)[place]);
    return {
      x: corpora[system.corpus].map((row) => value(row.label)),
      y: system.runs[0].predicted.map(value),
      name: escaped(system.name),
      mode: "markers",
      marker: { color: COLOURS[index % COLOURS.length], size: 4, opacity: 0.5 },
    };
  });
  const [xaxis, yaxis] = ["True", "Predicted"].map((side) => ({ title: { text: `${side} ${escaped(target)}` } }));
  const layout = { xaxis, yaxis, width: 420, height: 420, margin: { t: 10, r: 10 }, legend: { orientation: "h", y: -0.2 } };
  Plotly.newPlot(byId("scatters").appendChild(make("div", {})), traces, layout, { displayModeBar: false });
}

function drawCurves(id, title, value) {
  const traces = systems.flatMap((system, index) =>
    system.curves.map((run, place) => ({
      x: run.history.map((_, index) => index + 1),
      y: run.history.map(value),
      name: escaped(system.name),
      legendgroup: `system ${index}`,
      showlegend: place === 0,
      mode: "lines+markers",
      line: { color: COLOURS[index % COLOURS.length], width: 1.2 },
      marker: { size: run.history.map((_, index) => (index + 1 === run.epoch ? 9 : 0)) },
      hovertemplate: `${run.name}, epoch %{x}: %{y:.3f}`,
    })),
  );
  const layout = {
    xaxis: { title: { text: "Epoch" } },
    yaxis: { title: { text: title } },
    height: 400,
    margin: { t: 10, r: 10, l: 55 },
    showlegend: true,
    legend: { orientation: "h", y: -0.2 },
  };
  Plotly.newPlot(id, traces, layout, { responsive: true, displayModeBar: false });
}

function matrix(system, index) {
  const cell = (counts, truth, predicted) => {
    const total = counts.reduce((sum, count) => sum + count);
    const share = total ? counts[predicted] / total : 0;
    const text = total ? (100 * share).toFixed(0) : "-";
    const onclick = () => browse(index, truth, predicted);
    const content = truth === predicted ? text : make("button", { type: "button", onclick }, text);
    const style = `background: rgb(0 94 160 / ${share}); color: ${share > 0.6 ? "white" : "inherit"}`;
    return make("td", { style, title: `${counts[predicted]} of ${total}` }, content);
  };
  const header = make("tr", {}, make("th", {}), ...system.labels.map((label) => make("th", { scope: "col" }, label)));
  const rows = system.confusion.map((counts, truth) =>
    make("tr", {}, make("th", { scope: "row" }, system.labels[truth]), ...counts.map((_, p) => cell(counts, truth, p))),
  );
  return make("table", { className: "matrix" }, make("caption", {}, system.name), header, ...rows);
}

function setOptions(id, names, any) {
  const options = names.map((name, value) => make("option", { value }, String(name)));
  byId(id).replaceChildren(...(any ? [make("option", { value: "" }, "any")] : []), ...options);
}

function chooseSystem() {
  const system = systems[byId("system").value];
  setOptions("seed", system.runs.map((run) => run.seed));
  setOptions("true", system.labels, true);
  setOptions("predicted", system.labels, true);
}

function browse(system, truth, predicted) {
  byId("filters").reset();
  byId("system").value = system;
  chooseSystem();
  byId("true").value = truth;
  byId("predicted").value = predicted;
  showErrors();
  byId("browser").scrollIntoView();
}

function showErrors(limit = DIALOGUES_AT_ONCE) {
  const system = systems[byId("system").value];
  const run = system.runs[byId("seed").value];
  const words = byId("words").value.toLowerCase();
  const allows = (id, label) => byId(id).value === "" || partsOf(label).includes(system.labels[byId(id).value]);
  const dialogues = new Map();
  corpora[system.corpus].forEach((row, place) => {
    const predicted = run.predicted[place];
    const wrong = run.wrong[place] === 1;
    const match =
      wrong &&
      allows("true", row.label) &&
      allows("predicted", predicted) &&
      (system.shifts[place] === 1 || !byId("shifts").checked) &&
      `${row.speaker}: ${row.text}`.toLowerCase().includes(words);
    const key = `${row.fold}/${row.dialogue_id}`;
    const guess = run.confidence ? `${predicted} ${run.confidence[place]}%` : predicted;
    if (!dialogues.has(key)) dialogues.set(key, []);
    dialogues.get(key).push({ ...row, wrong, match, guess });
  });
  const found = [...dialogues.values()].filter((turns) => turns.some((turn) => turn.match));
  const errors = found.flat().filter((turn) => turn.match).length;
  byId("count").textContent = `Errors: ${errors}. Dialogues: ${found.length}.`;
  byId("dialogues").replaceChildren(...found.slice(0, limit).map(dialogue));
  byId("more").hidden = found.length <= limit;
  byId("more").onclick = () => showErrors(limit + DIALOGUES_AT_ONCE);
}

function dialogue(turns) {
  const line = (tag, className, [speaker, text, label, guess], wrong) =>
    make(
      "tr",
      { className },
      make(tag, {}, speaker),
      make(tag, { className: "text" }, text),
      make(tag, {}, label),
      make(tag, { className: wrong ? "wrong" : "" }, guess),
    );
  return make(
    "table",
    { className: "dialogue" },
    make("caption", {}, turns[0].dialogue_id),
    line("th", "", ["Speaker", "Utterance", "True", "Predicted"]),
    ...turns.map((t) => line("td", t.match ? "match" : "", [t.speaker, t.text, t.label ?? "-", t.guess], t.wrong)),
  );
}

drawCurves("dev-curve", `Dev ${metric}`, (epoch) => 100 * epoch.dev);
drawCurves("loss-curve", "Train loss", (epoch) => epoch.loss);
if (task === "classes") byId("matrices").append(...systems.map(matrix));
if (task === "continuous") new Set(systems.flatMap((system) => system.labels)).forEach((target) => drawScatter(target));
setOptions("system", systems.map((system) => system.name));
chooseSystem();
showErrors();
byId("filters").addEventListener("input", (event) => {
  if (event.target.id === "system") chooseSystem();
  showErrors();
});
