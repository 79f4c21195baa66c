// The model and the settings with which images are counted: at the start, or again in the tab Settings.
import { askFolder, attempt, byId, make, setOptions, state } from "./shared.js";

const form = byId("settings");
const words = (text) => text.toLowerCase().split(/[ ,;]+/).filter(Boolean);
const READERS = { channel: words, colours: words };
let shown = "";

export const chosenModel = () => (byId("start").hidden ? byId("other-model").value : document.querySelector("#models :checked").value);

// A setting that is hidden does not suit the model, and is left out.
export function chosenSettings() {
  const given = [...form.elements].filter((field) => field.name).filter((field) => field.value.trim() && !field.closest("label").hidden);
  return JSON.stringify(Object.fromEntries(given.map(({ name, value }) => [name, READERS[name]?.(value) ?? value])));
}

function hideUnsuited() {
  const kind = state.workspace.plateModels.includes(chosenModel()) ? "plates" : "cells";
  for (const label of form.querySelectorAll("label[data-for]")) label.hidden = label.dataset.for !== kind;
  byId("channel-pictures").hidden = kind !== "cells";
}

export function showSettings() {
  const { images, model, source, settings = {} } = state.folder;
  const [place, stored] = [byId(byId("start").hidden ? "later-settings" : "first-settings"), JSON.stringify([state.folderKey, source, settings])];
  if (form.parentNode !== place) place.append(form);
  setOptions(byId("other-model"), state.workspace.models, stored === shown ? byId("other-model").value : source);
  if (images.length && stored !== shown) for (const field of form.querySelectorAll("[name]")) field.value = [settings[field.name] ?? ""].flat().join(" ");
  shown = stored;
  byId("present-model").textContent = `These results are from the model “${model}”. With another model or other settings, the images that you corrected or marked as done keep their outlines, which are measured anew.`;
  hideUnsuited();
  if (!byId("again").hidden) showChannels(images.find((image) => image.key === state.shownKey) ?? images[0]);
}

// Each channel of the image that was shown last, to choose by its looks.
async function showChannels(image) {
  const [box, field] = [byId("channel-pictures"), form.elements.channel];
  if (!image || box.shown === image.key) return;
  box.shown = image.key;
  const { names } = await askFolder(`/images/${image.key}/channels`).catch(() => ({ names: [] }));
  box.replaceChildren(...names.map((name, index) => make(
    "button",
    { type: "button", title: `Channel ${index + 1} of ${image.name}`, onclick: () => (field.value = index + 1) },
    make("img", { src: `api/${state.folderKey}/images/${image.key}/photo?side=280&channel=${index + 1}`, alt: "" }),
    `${index + 1}${name && `: ${name}`}`,
  )));
}

byId("models").onchange = byId("other-model").onchange = hideUnsuited;
form.onsubmit = (event) => event.preventDefault();
byId("count-again").onclick = () => {
  if (form.reportValidity()) attempt("action", askFolder("/count", "POST", { model: chosenModel(), settings: chosenSettings() }).then(state.refresh));
};
