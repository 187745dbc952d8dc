"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const $ = (id) => document.getElementById(id);
const player = $("player"), plot = $("plot"), transcript = $("transcript");
const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400];
const TURN_STEPS = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000];
const TICK_PIXELS = 70, CROWDED_PIXELS = 4, BIN_PIXELS = 9, DRAG_PIXELS = 4, MOMENTS = 6;

// `from` and `span` are the part of the axis in view. `hidden` holds speakers' names and labels' places.
let dialogue, speakers, first, length, from, span, time, current, hidden;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function coloured(className, label, unsure) {
  const made = element("span", { className: className + (unsure ? " unsure" : "") });
  made.style.setProperty("--colour", data.labels[label].colour);
  return made;
}

const percent = (share) => `${100 * share}%`;
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const nameOf = (speaker) => speaker || "Unnamed";
const isUnsure = ([, , value]) => !data.continuous && value < data.unsure;
const marksOf = (turn) => (hidden.has(turn.speaker) ? [] : turn.marks.filter(([label]) => !hidden.has(label)));
const isShown = (turn) => !hidden.has(turn.speaker) && (marksOf(turn).length > 0 || !turn.marks.length);

function when(value) {
  if (!dialogue.timed) return String(Math.floor(value) + 1);
  const two = (number) => String(Math.floor(number) % 60).padStart(2, "0");
  return `${value >= 3600 ? `${Math.floor(value / 3600)}:${two(value / 60)}` : Math.floor(value / 60)}:${two(value)}`;
}

function bar(label, left, width, bottom, height, unsure) {
  const made = coloured("bar", label, unsure);
  Object.assign(made.style, { left: percent(left), width: percent(width), bottom: percent(bottom), height: percent(height) });
  return made;
}

// For turns too narrow to see: each label's share of a bin's time, or a continuous target's mean there.
function binned(turns, marks, start, width, pixels) {
  const count = Math.max(Math.floor(pixels / BIN_PIXELS), 1), size = width / count;
  const bins = Array.from({ length: count }, () => ({ spoken: 0, sums: data.labels.map(() => 0) }));
  for (const turn of turns.filter((turn) => turn.labelled)) {
    const a = (turn.start - start) / size, b = (turn.end - start) / size, own = marks(turn);
    for (let place = Math.max(Math.floor(a), 0); place < Math.min(b, count); place++) {
      const overlap = Math.min(b, place + 1) - Math.max(a, place);
      bins[place].spoken += overlap;
      for (const [label, height] of own) bins[place].sums[label] += (overlap * (data.continuous ? height : 1)) / own.length;
    }
  }
  return bins.flatMap(({ spoken, sums }, place) => {
    let bottom = 0;
    return sums.flatMap((sum, label) => {
      if (!sum) return [];
      const height = sum / (data.continuous ? spoken : Math.max(spoken, 1));
      bottom += height;
      return [bar(label, place / count, 1 / count, bottom - height, height, false)];
    });
  });
}

function lanes() {
  const targets = data.continuous ? [...data.labels.keys()].filter((label) => !hidden.has(label)) : [null];
  return speakers.flatMap((speaker) => targets.map((target) => ({ speaker, target })));
}

function drawChart() {
  const pixels = plot.clientWidth;
  const inView = dialogue.turns.filter((turn) => turn.end > from && turn.start < from + span);
  const crowded = inView.length * CROWDED_PIXELS > pixels;
  $("lanes").replaceChildren(...lanes().map(({ speaker, target }) => {
    const turns = inView.filter((turn) => turn.speaker === speaker);
    const marks = (turn) => marksOf(turn).filter(([label]) => target === null || label === target);
    const bars = crowded ? binned(turns, marks, from, span, pixels) : turns.flatMap((turn) => marks(turn).map((mark) => {
      const made = bar(mark[0], (turn.start - from) / span, (turn.end - turn.start) / span, 0, mark[1], isUnsure(mark));
      return Object.assign(made, { title: `${turn.said}: ${turn.text}`, turn });
    }));
    return element("div", { className: "lane" }, ...bars);
  }));
  const steps = dialogue.timed ? TIME_STEPS : TURN_STEPS, offset = dialogue.timed ? 0 : 1, ticks = [];
  const step = steps.find((each) => (each / span) * pixels >= TICK_PIXELS) ?? steps.at(-1);
  for (let tick = Math.ceil((from + offset) / step) * step - offset; tick < from + span * (1 - 35 / pixels); tick += step) {
    ticks.push(element("span", { textContent: when(tick), style: `left: ${percent((tick - from) / span)}` }));
  }
  $("ticks").replaceChildren(...ticks);
  Object.assign($("window").style, { left: percent((from - first) / length), width: percent(span / length) });
  drawPlayhead();
}

function drawPlayhead() {
  $("playhead").style.left = percent((time - from) / span);
  $("playhead").hidden = time < from || time > from + span;
  for (const each of $("lanes").querySelectorAll(".bar")) each.classList.toggle("current", !!current && each.turn === current);
}

function view(start, width) {
  span = clamp(width, Math.min(length, 5), length);
  from = clamp(start, first, first + length - span);
  drawChart();
}

const zoom = (factor, centre = clamp(time, from, from + span)) => view(centre - (centre - from) * factor, span * factor);

// Only the transcript's own pane scrolls, so the chart stays where it is.
function follow(moment, turn = dialogue.turns.findLast((each) => each.start <= moment + 0.01), scroll = true) {
  time = moment;
  if (turn !== current) {
    current?.row.classList.remove("current");
    (current = turn)?.row.classList.add("current");
    if (scroll && turn && !turn.row.hidden) transcript.scrollTop = turn.row.offsetTop - transcript.clientHeight / 3;
  }
  if (span < length && (time < from || time > from + span)) view(time - span / 10, span);
  drawPlayhead();
}

function seek(moment, turn, scroll) {
  if (dialogue.timed && moment <= player.duration) player.currentTime = moment;
  follow(moment, turn, scroll);
}

function toggle(key, className, ...content) {
  const button = element("button", { className }, ...content);
  button.ariaPressed = !hidden.has(key);
  button.onclick = () => {
    if (!hidden.delete(key)) hidden.add(key);
    button.ariaPressed = !hidden.has(key);
    if (data.continuous) drawNames();
    filter();
  };
  return button;
}

function drawNames() {
  const own = lanes(), title = ({ speaker, target }) => nameOf(speaker) + (target === null ? "" : `, ${data.labels[target].name}`);
  $("chart").style.setProperty("--lane", `${clamp(11 / own.length, 1.4, 3.4)}rem`);
  $("names").replaceChildren(...own.map((lane) => toggle(lane.speaker, "speaker", title(lane))));
}

function filter() {
  for (const turn of dialogue.turns) turn.row.hidden = !isShown(turn);
  const strength = ([label, height]) => (data.continuous ? Math.abs(height - 0.55) : /^neutral$/i.test(data.labels[label].name) ? 0 : height);
  const moments = dialogue.turns.flatMap((turn) => {
    const [mark] = marksOf(turn).filter((each) => strength(each) && !isUnsure(each)).sort((a, b) => strength(b) - strength(a));
    return mark ? [{ turn, mark }] : [];
  }).sort((a, b) => strength(b.mark) - strength(a.mark)).slice(0, MOMENTS);
  $("moments").replaceChildren(...moments.map(({ turn, mark }) => element(
    "button", { onclick: () => seek(turn.start, turn), title: turn.text },
    coloured("swatch", mark[0]), element("span", { className: "note" }, `${when(turn.start)} ${turn.said} `), turn.text || turn.speaker,
  )), ...(moments.length ? [] : ["None that the model is sure of."]));
  $("whole").replaceChildren(...binned(dialogue.turns, marksOf, first, length, $("overview").clientWidth));
  drawChart();
}

function drawShares() {
  const heading = ({ name, colour }) => element("th", { style: `border-bottom: 3px solid ${colour}` }, name);
  const rows = speakers.map((speaker) => {
    const turns = dialogue.turns.filter((turn) => turn.speaker === speaker);
    const labelled = turns.filter((turn) => turn.labelled).length;
    return element("tr", {}, element("th", {}, nameOf(speaker)), element("td", {}, turns.length), ...data.labels.map(({ colour }, label) => {
      if (!labelled) return element("td", {}, "-");
      const marks = turns.flatMap((turn) => turn.marks.filter((mark) => mark[0] === label)), share = marks.length / labelled;
      if (data.continuous) return element("td", {}, (marks.reduce((sum, mark) => sum + mark[2], 0) / labelled).toFixed(2));
      return element("td", { style: `background: color-mix(in srgb, ${colour} ${60 * share}%, white)` }, `${Math.round(100 * share)}%`);
    }));
  });
  $("shares").replaceChildren(
    element("thead", {}, element("tr", {}, element("th"), element("th", {}, "turns"), ...data.labels.map(heading))),
    element("tbody", {}, ...rows),
  );
}

function row(turn) {
  const notes = [["missing", "an input is missing"], ["cut", "an input was cut"]].filter(([key]) => turn[key]);
  return element(
    "tr", { tabIndex: 0, onclick: () => seek(turn.start, turn, false), onkeydown: (event) => event.key === "Enter" && event.target.click() },
    element("td", { className: "note" }, when(turn.start)),
    element("td", {}, turn.speaker),
    element("td", { className: "text" }, turn.text),
    element("td", { className: "said" }, ...(data.continuous ? [] : turn.marks.map((mark) => coloured("swatch", mark[0], isUnsure(mark)))), turn.said),
    element("td", { className: "note" }, turn.label ? `given: ${turn.label} ` : "", ...notes.map(([key, words]) => element("span", { title: turn[key] }, `(${words})`))),
  );
}

function open(place) {
  dialogue = data.dialogues[place];
  speakers = [...new Set(dialogue.turns.map((turn) => turn.speaker))];
  from = time = first = dialogue.recording === null ? dialogue.turns[0].start : 0;
  span = length = Math.max(...dialogue.turns.map((turn) => turn.end)) - first || 1;
  [current, hidden] = [undefined, new Set()];
  $("screen").hidden = dialogue.recording === null;
  player.pause();
  if (dialogue.recording) play(dialogue.recording);
  else player.onerror();
  transcript.querySelector("tbody").replaceChildren(...dialogue.turns.map((turn) => (turn.row = row(turn))));
  $("legend").replaceChildren(...data.labels.flatMap(({ name }, label) => [toggle(label, "", coloured("swatch", label), name), " "]));
  drawShares();
  drawNames();
  filter();
}

function play(source) {
  $("unplayable").hidden = !(player.hidden = false);
  player.src = source;
}

const at = (event, box, start, width) => start + ((event.clientX - box.getBoundingClientRect().left) / box.clientWidth) * width;
let drag;
plot.onpointerdown = (event) => {
  drag = { x: event.clientX, from, turn: event.target.turn, moved: false };
  plot.setPointerCapture(event.pointerId);
};
plot.onpointermove = (event) => {
  if (drag && (drag.moved ||= Math.abs(event.clientX - drag.x) > DRAG_PIXELS)) view(drag.from - ((event.clientX - drag.x) / plot.clientWidth) * span, span);
};
plot.onpointerup = (event) => {
  if (drag && !drag.moved) seek(drag.turn?.start ?? at(event, plot, from, span), drag.turn);
  drag = undefined;
};
plot.onpointercancel = () => (drag = undefined);
plot.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && $("chart").scrollHeight > $("chart").clientHeight) return;
  event.preventDefault();
  zoom(Math.exp(event.deltaY / 400), at(event, plot, from, span));
}, { passive: false });
$("overview").onpointerdown = $("overview").onpointermove = (event) => {
  if (event.buttons) view(at(event, $("overview"), first, length) - span / 2, span);
};
$("zoom-in").onclick = () => zoom(1 / 2);
$("zoom-out").onclick = () => zoom(2);
$("zoom-all").onclick = () => view(first, length);

// After a seek to a turn, that turn stays chosen even if another begins at the same time.
player.ontimeupdate = () => dialogue.timed && Math.abs(player.currentTime - time) > 0.01 && follow(player.currentTime);
player.onloadedmetadata = () => $("screen").classList.toggle("sound", !player.videoWidth);
player.onerror = () => ($("unplayable").hidden = !(player.hidden = true));
$("unplayable").onchange = (event) => play(URL.createObjectURL(event.target.files[0]));
$("dialogue").replaceChildren(...data.dialogues.map((each) => element("option", {}, each.name)));
$("dialogue").onchange = (event) => open(event.target.selectedIndex);
addEventListener("resize", filter);
open(0);
