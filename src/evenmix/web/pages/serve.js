import { ask, element, percent } from "/common.js";

const MAX_BYTES = 32e6;
const CLASSES_SHOWN = 5;
let queue = Promise.resolve(); // one upload at a time, in the order given

function add(files) {
  for (const file of files) {
    const card = element("article", {}, element("h2", {}, "…"), element("small", {}, file.name));
    document.querySelector("#results").prepend(card);
    queue = queue.then(() => judge(file, card));
  }
}

async function judge(file, card) {
  const body = new FormData();
  body.append("file", file);
  try {
    if (file.size > MAX_BYTES) throw new Error("The upload is over 32 MB. Send a smaller picture.");
    show(await ask("/predict", { method: "POST", body }), card);
  } catch (error) {
    card.querySelector("h2").replaceWith(element("p", { className: "error" }, error.message));
  }
}

function show(answer, card) {
  const heading = card.querySelector("h2");
  heading.replaceChildren(element("span", { className: "answer" }, answer.predicted));
  if (answer.alarm) heading.append(element("span", { className: "tag" }, "alarm"));
  if (answer.unfamiliar) {
    card.append(element("p", { className: "warning" }, "This is unlike all that the model learnt from, so its probabilities mean little."));
  }
  const likeliest = Object.entries(answer.probabilities).sort((a, b) => b[1] - a[1]).slice(0, CLASSES_SHOWN);
  const bars = likeliest.flatMap(([name, share]) => [
    element("span", {}, name),
    element("meter", { value: share }),
    element("span", {}, percent(share)),
  ]);
  const photo = () => element("img", { src: answer.picture, alt: "" });
  card.append(
    element("div", { className: "beside" },
      figure("As the model saw it", photo()),
      figure("Where it looked", element("div", { className: "lit" }, photo(), glow(answer.evidence))),
      element("div", { className: "bars" }, ...bars)),
  );
  if (answer.nearest.length) {
    const pictures = answer.nearest.map((one) => figure(one.label, element("img", { src: one.url, alt: one.path, title: one.path })));
    card.append(element("h3", {}, "The nearest training pictures"), element("div", { className: "nearest" }, ...pictures));
  }
}

const figure = (caption, content) => element("figure", {}, content, element("figcaption", {}, caption));

function glow(evidence) {
  const canvas = element("canvas", { width: evidence[0].length, height: evidence.length });
  const pixels = evidence.flat().flatMap((strength) => [255, 140, 0, 190 * (strength / 100) ** 2]);
  canvas.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(pixels), canvas.width), 0, 0);
  return canvas;
}

for (const input of document.querySelectorAll("input")) {
  input.addEventListener("change", () => {
    add([...input.files]);
    input.value = "";
  });
}
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  add([...event.dataTransfer.files]);
});
addEventListener("paste", (event) => add([...event.clipboardData.files]));
