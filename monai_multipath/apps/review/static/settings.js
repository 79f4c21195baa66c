// The model and the settings that images are counted with. One form serves the start page and the Settings tab.
import { askFolder, attempt, byId, isStale, make, setOptions, state } from "./shared.js";

/** The settings whose value is a list of words. */
const LISTS = ["channel", "colours", "foci"];
const form = byId("settings");
const fields = /** @type {(HTMLInputElement | HTMLSelectElement)[]} */ ([...form.querySelectorAll("[name]")]);

export function chosenModel() {
  if (byId("start").hidden) return byId("other-model").value;
  return [...byId("models").querySelectorAll("input")].find((radio) => radio.checked)?.value ?? "";
}

/** Return the settings as JSON. A hidden one does not suit the model, and is left out. */
export function chosenSettings() {
  const given = fields.filter((field) => field.value.trim() && !field.closest("label")?.hidden);
  /** @param {string} text */
  const words = (text) =>
    text
      .toLowerCase()
      .split(/[ ,;]+/)
      .filter(Boolean);
  const entries = given.map(({ name, value }) => [name, LISTS.includes(name) ? words(value) : value]);
  return JSON.stringify(Object.fromEntries(entries));
}

function hideUnsuited() {
  const kind = state.workspace.plateModels.includes(chosenModel()) ? "plates" : "cells";
  for (const label of form.querySelectorAll("label")) label.hidden = (label.dataset.for ?? kind) !== kind;
  byId("channel-pictures").hidden = kind !== "cells";
}

export function showSettings() {
  const { images, model, source, settings } = state.folder;
  const place = byId(byId("start").hidden ? "later-settings" : "first-settings");
  if (form.parentNode !== place) place.append(form);
  // What the user has typed stays until the folder's own settings change.
  const isNew = isStale(form, [state.folderKey, source, settings]);
  setOptions(byId("other-model"), state.workspace.models, isNew ? source : byId("other-model").value);
  if (images.length && isNew) for (const field of fields) field.value = [settings[field.name] ?? ""].flat().join(" ");
  byId("present-model").textContent =
    `These results are from the model “${model}”. With another model or other settings, ` +
    "the images that you corrected or marked as done keep their outlines, which are measured anew.";
  hideUnsuited();
  if (!byId("again").hidden) showChannels(images.find((image) => image.key === state.shownKey) ?? images[0]);
}

/**
 * Show a thumbnail of each channel, which chooses that channel when it is clicked.
 * @param {ImageSummary | undefined} image
 */
async function showChannels(image) {
  if (!image || !isStale(byId("channel-pictures"), image.key)) return;
  const field = /** @type {HTMLInputElement} */ (form.elements.namedItem("channel"));
  /** @type {Promise<{names: string[]}>} */
  const request = askFolder(`/images/${image.key}/channels`);
  const { names } = await request.catch(() => ({ names: [] }));
  const buttons = names.map((name, index) => {
    const number = String(index + 1);
    const src = `api/${state.folderKey}/images/${image.key}/photo?side=280&channel=${number}`;
    const button = make("button", { type: "button", title: `Channel ${number} of ${image.name}` });
    button.append(make("img", { src, alt: "" }), `${number}${name && `: ${name}`}`);
    button.onclick = () => {
      field.value = number;
    };
    return button;
  });
  byId("channel-pictures").replaceChildren(...buttons);
}

byId("models").onchange = byId("other-model").onchange = hideUnsuited;
form.onsubmit = (event) => event.preventDefault();
byId("count-again").onclick = () => {
  if (!form.reportValidity()) return;
  const request = askFolder("/count", "POST", { model: chosenModel(), settings: chosenSettings() });
  attempt("action", request.then(state.refresh));
};
