"use strict";
const { corpora, systems } = JSON.parse(document.getElementById("data").textContent);
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b4c9a", "#555555"];
const DIALOGUES_AT_ONCE = 15;
const byId = (id) => document.getElementById(id);

// Strings become text nodes, so nothing that a user wrote is read as markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function drawCurves(id, title, value) {
  const traces = systems.flatMap((system, index) =>
    system.runs.map((run, place) => ({
      x: run.history.map((epoch) => epoch.epoch),
      y: run.history.map(value),
      // Plotly reads a few HTML tags in names.
      name: make("span", {}, system.name).innerHTML,
      legendgroup: `system ${index}`,
      showlegend: place === 0,
      mode: "lines+markers",
      line: { color: COLOURS[index % COLOURS.length], width: 1.2 },
      marker: { size: run.history.map((epoch) => (epoch.epoch === run.epoch ? 9 : 0)) },
      hovertemplate: `seed ${run.seed}, epoch %{x}: %{y:.3f}`,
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
  const allows = (id, label) => byId(id).value === "" || system.labels[byId(id).value] === label;
  const dialogues = new Map();
  corpora[system.corpus].forEach((row, place) => {
    const predicted = system.labels[run.predicted[place]];
    const wrong = row.label !== null && predicted !== row.label;
    const match =
      wrong &&
      allows("true", row.label) &&
      allows("predicted", predicted) &&
      (system.shifts[place] === 1 || !byId("shifts").checked) &&
      `${row.speaker}: ${row.text}`.toLowerCase().includes(words);
    if (!dialogues.has(row.dialogue_id)) dialogues.set(row.dialogue_id, []);
    dialogues.get(row.dialogue_id).push({ ...row, wrong, match, guess: `${predicted} ${run.confidence[place]}%` });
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

drawCurves("dev-curve", "Dev weighted F1", (epoch) => 100 * epoch.dev_weighted_f1);
drawCurves("loss-curve", "Train loss", (epoch) => epoch.loss);
byId("matrices").append(...systems.map(matrix));
setOptions("system", systems.map((system) => system.name));
chooseSystem();
showErrors();
byId("filters").addEventListener("input", (event) => {
  if (event.target.id === "system") chooseSystem();
  showErrors();
});
