import { ask, element, percent } from "/common.js";

const one = (selector) => document.querySelector(selector);
const post = (path, content = {}) => ask(path, { method: "POST", body: JSON.stringify(content) });
const HINTS = {
  next: "Pictures without a guess were drawn at random. Only they give the score, so label them even if they are hard.",
  like: "The unlabelled pictures that are most like it.",
  suspects: "A model that had not seen these doubts their labels. Enter keeps a label, and a class corrects it.",
};

let classes = [];
let cards = []; // a card's label and mark are only ever what the server has saved
let view = { view: "next" };
let position = 0;
const history = []; // for each step, a function that undoes it
let queue = Promise.resolve();

// Steps run in the order of the keys. After a failure, those that were typed ahead would hit other pictures.
function step(action) {
  const earlier = queue;
  queue = (async () => {
    if ((await earlier) === "failed") return "failed";
    one("#problem").hidden = true;
    try {
      await action();
    } catch (error) {
      Object.assign(one("#problem"), { textContent: `Not done. ${error.message}`, hidden: false });
      queue = Promise.resolve();
      return "failed";
    }
  })();
}

// A key that is typed ahead of the next grid, or a double click, must not label unseen pictures.
function onThisGrid(action) {
  const seen = cards;
  step(() => cards === seen && action());
}

async function load(wanted = view) {
  const found = await post("/grid", wanted);
  [view, cards, position] = [wanted, found.cards, 0];
  summarise(found);
  one("#hint").textContent = !classes.length ? "Add your classes to begin." : cards.length ? HINTS[view.view] : "There is nothing to show here.";
  for (const name of ["next", "suspects"]) one(`#${name}`).setAttribute("aria-pressed", view.view === name);
  one("#grid").replaceChildren(...cards.map(cardElement));
  draw();
  post("/curve").then(drawCurve, () => {});
}

const offered = (card) => card.label ?? card.guess;

async function save(changes) {
  const found = await post("/answer", { changes: changes.map(({ card, ...rest }) => ({ id: card.id, seen: card.mark, ...rest })) });
  for (const { id, label, mark } of found.cards) {
    const isDone = changes.every((change) => !("restore" in change));
    for (const card of [...cards, ...changes.map((change) => change.card)]) {
      if (card.id === id) Object.assign(card, { label, mark, isDone });
    }
  }
  summarise(found);
}

async function answer(answers) {
  if (!answers.length) return;
  const [before, shown] = [answers.map(({ card }) => ({ card, restore: card.mark })), [view, cards]];
  await save(answers);
  history.push(async () => {
    await save(before);
    [view, cards] = shown;
    position = cards.indexOf(before[0].card);
    one("#grid").replaceChildren(...cards.map(cardElement));
    draw();
  });
  const waiting = cards.map((card, index) => (card.isDone ? -1 : index)).filter((index) => index >= 0);
  position = waiting.find((index) => index > position) ?? waiting[0] ?? position;
  draw();
  if (!waiting.length && view.view !== "suspects") await load();
}

function give(label) {
  const card = cards[position];
  if (!card || label === undefined) return;
  if (label === null && card.label !== null && !card.isDone) return move(1); // a skip takes no label away
  return answer([{ card, label }]);
}

function move(by) {
  position = Math.max(0, Math.min(cards.length - 1, position + by));
  draw();
}

async function nameClass(old, name) {
  await post("/class", { old, new: name });
  one("#name").value = "";
  one("#name").blur();
  await load();
}

const actions = {
  next: () => load({ view: "next" }),
  suspects: () => load({ view: "suspects" }),
  more: () => load(),
  skip: () => give(null),
  confirm: () => answer(cards.filter((card) => !card.isDone && offered(card)).map((card) => ({ card, label: offered(card) }))),
  like: () => cards[position] && load({ view: "like", id: cards[position].id }),
  "find-more": () => load({ view: "like", name: one("#which").value }),
  async undo() {
    await history.at(-1)?.();
    history.pop();
  },
  zoom() {
    if (one("dialog").open) return one("dialog").close();
    if (cards[position]) one("dialog").showModal();
    draw();
  },
  async rename() {
    const [old, index] = [one("#which").value, one("#which").selectedIndex];
    await nameClass(old, one("#name").value);
    const name = classes[index];
    history.push(() => nameClass(name, old));
  },
};

function summarise(found) {
  const names = found.classes.map(([name]) => name);
  if (JSON.stringify(names) !== JSON.stringify(classes)) {
    classes = names;
    for (const list of ["#names", "#which"]) one(list).replaceChildren(...classes.map((name) => new Option(name, name)));
  }
  one("#classes").replaceChildren(...found.classes.map(([name, count], index) =>
    element("button", { onclick: () => onThisGrid(() => give(name)) },
      index < 10 ? element("kbd", {}, `${(index + 1) % 10}`) : "", element("span", {}, name), element("small", {}, `${count}`))));
  one("#counts").textContent = `${found.labelled} of ${found.pictures} labelled, ${found.random} of them drawn at random`;
  one("#command").textContent = found.command;
}

function cardElement(card, index) {
  const here = (action) => () => step(() => cards[index] === card && ((position = index), draw(), action?.()));
  card.button = element("button", { onclick: here(() => give(offered(card) ?? undefined)) });
  card.note = element("small");
  const picture = element("img", { src: `/picture/${card.id}`, alt: "", title: card.path, onclick: here(), ondblclick: here(actions.zoom) });
  return (card.element = element("figure", {}, picture, card.button, card.note));
}

function draw() {
  cards.forEach((card, index) => {
    const isSkipped = card.isDone && card.label === null;
    card.element.className = [index === position && "current", card.isDone && "done"].filter(Boolean).join(" ");
    card.button.textContent = isSkipped ? "skipped" : card.label ?? (card.guess === null ? "?" : `${card.guess}?`);
    card.note.textContent = card.isDone ? "saved" : card.label ? `looks like ${card.guess}` : card.random ? "drawn at random" : "";
  });
  cards[position]?.element.scrollIntoView({ block: "nearest" });
  if (one("dialog").open && cards[position]) one("dialog img").src = `/picture/${cards[position].id}?large`;
}

function drawCurve({ measure, points, notes }) {
  const shape = (tag, attributes, text = "") => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    return Object.assign(made, { textContent: text });
  };
  const last = points.at(-1);
  const [x, y] = [(labels) => 36 + (190 * labels) / last.labels, (score) => 128 - 120 * score];
  const line = (some, score) => some.map((point) => `${x(point.labels)},${y(score(point))}`).join(" ");
  one("#curve").toggleAttribute("hidden", !last);
  one("#curve").replaceChildren(...(!last ? [] : [
    ...[0, 0.5, 1].flatMap((score) => [shape("path", { d: `M36 ${y(score)}h190` }), shape("text", { x: 32, y: y(score) + 4 }, `${100 * score}%`)]),
    shape("text", { x: 226, y: 144 }, `${last.labels} labels`),
    shape("polygon", { points: `${line(points, (point) => point.interval[0])} ${line(points.toReversed(), (point) => point.interval[1])}` }),
    shape("polyline", { points: line(points, (point) => point.score) }),
    ...points.map((point) => shape("circle", { cx: x(point.labels), cy: y(point.score), r: 2.5 })),
  ]));
  const headline = last ? [element("p", {}, element("b", {}, `${percent(last.score)} ${measure}`), ` (95% interval ${last.interval.map(percent).join(" to ")})`)] : [];
  one("#score").replaceChildren(...headline, ...notes.map((note) => element("p", { className: "muted" }, note)));
}

for (const [name, action] of Object.entries(actions)) one(`#${name}`).onclick = () => (name === "undo" ? step : onThisGrid)(action);
one("dialog").onclick = () => one("dialog").close();
one("#naming").onsubmit = (event) => {
  event.preventDefault();
  step(() => nameClass(null, one("#name").value));
};
one("#find").onkeydown = ({ key, target }) => {
  const typed = target.value.trim().toLowerCase();
  const fits = classes.filter((name) => name.toLowerCase().startsWith(typed));
  const name = fits.find((name) => name.toLowerCase() === typed) ?? (fits.length === 1 ? fits[0] : undefined);
  if (key === "Escape" || (key === "Enter" && name)) Object.assign(target, { value: "" }).blur();
  if (key === "Enter" && name) step(() => give(name));
};
// After a click, Enter should confirm a guess, and not press that button again.
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const isUndo = key === "z" && (event.ctrlKey || event.metaKey);
  if (event.target.matches("input, select") || (key === "enter" && event.target.matches("button"))) return;
  if (!isUndo && (event.ctrlKey || event.metaKey || event.altKey)) return;
  if (key === "/") return event.preventDefault(), one("#find").focus();
  const columns = getComputedStyle(one("#grid")).gridTemplateColumns.split(" ").length;
  const by = { arrowleft: -1, arrowright: 1, arrowup: -columns, arrowdown: columns }[key];
  const action =
    isUndo ? actions.undo
    : by ? () => move(by)
    : /^\d$/.test(key) ? () => give(classes[(Number(key) + 9) % 10])
    : key === "enter" && !event.shiftKey ? () => cards[position] && give(offered(cards[position]) ?? undefined)
    : actions[{ enter: "confirm", s: "skip", u: "undo", m: "like", n: "more", z: "zoom" }[key]];
  if (!action) return;
  event.preventDefault();
  if (by || !event.repeat) (action === actions.undo ? step : onThisGrid)(action);
});

for (let isReady = false; !isReady; ) {
  try {
    await load();
    isReady = true;
  } catch (error) {
    const progress = error.content?.progress;
    if (progress) Object.assign(one("progress"), { max: progress.total || 1, value: progress.done });
    one("#loading .muted").textContent = progress ? `${progress.title}: ${progress.done} of ${progress.total}` : error.message;
    await new Promise((resolve) => setTimeout(resolve, 150));
  }
}
[one("#loading").hidden, one("#desk").hidden] = [true, false];
