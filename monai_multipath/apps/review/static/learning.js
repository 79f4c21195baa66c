// The Learn tab, which fine-tunes the model on the corrected images and compares it with its parent.
import { askFolder, attempt, byId, counted, inside, make, state } from "./shared.js";

const FEWEST = 2;
let isLearning = false;
/** @type {(path: string, method: string, body?: object) => void} */
const run = (path, method, body) => attempt("action", askFolder(path, method, body).then(state.refresh));
/** @param {string} model */
const countWith = (model) => run("/count", "POST", { model });
const readyImages = () => state.folder.images.filter((image) => image.teaches).length;

/** @param {number | null} share From 0 to 1, or null if no fine-tuning is running. */
export function showProgress(share) {
  isLearning = share !== null;
  byId("learning").hidden = !isLearning;
  inside(byId("learning"), "progress").value = share ?? 0;
  byId("start-learning").disabled = isLearning || readyImages() < FEWEST;
}

export function showLearning() {
  const { images } = state.folder;
  const unfinished = images.filter((image) => image.countedBy === "review" && !image.done).length;
  byId("ready").textContent = [
    `Ready to learn from: ${counted(readyImages(), "image")}.`,
    readyImages() < FEWEST && `Mark at least ${FEWEST} as done.`,
    unfinished && `Corrected but not marked as done, and so not used: ${counted(unfinished, "image")}.`,
  ]
    .filter(Boolean)
    .join(" ");
  byId("start-learning").disabled = isLearning || readyImages() < FEWEST;
  byId("learned").replaceChildren(...state.learned.toReversed().map(verdict));
}

/** @param {TunedModel} model */
function verdict({ name, path, training, validation, helped, offered, tuned, parent }) {
  const item = make("li", {}, make("b", {}, `${name} `), `learned from ${counted(training, "image")}`);
  if (!tuned || !parent) return make("li", {}, ...item.childNodes, ", and could not be tested, so it is not offered.");
  /** @param {number} value */
  const percent = (value) => `${(100 * value).toFixed(1)}%`;
  const tested = counted(validation, "image");
  if (helped === null) {
    item.append(
      ` and was tested on ${tested}: too few to tell whether it is better. `,
      "Try it on images that are not done, and look. ",
    );
  } else {
    item.append(
      ` and is ${helped ? "better than" : "no better than"} the model before it. ` +
        `On ${tested} that it did not learn from, ` +
        `its outlines agree with yours by ${percent(tuned.f1)} (before: ${percent(parent.f1)}), and its count is off by ` +
        `${percent(tuned.count_error)} (before: ${percent(parent.count_error)}). `,
    );
  }
  if (!offered) item.append("Correct more images, above all those that the model gets wrong, and try again.");
  else if (name === state.folder.model) item.append(make("b", {}, "It is in use."));
  else item.append(make("button", { className: "primary", onclick: () => countWith(path) }, "Use it, and count again"));
  return item;
}

byId("start-learning").onclick = () => run("/learning", "POST", { minutes: byId("minutes").valueAsNumber });
byId("stop-learning").onclick = () => run("/learning", "DELETE");
