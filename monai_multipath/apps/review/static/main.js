// Starts the page, takes dropped files, and keeps all parts in step with the folder.
import { ask, askFolder, byId, counted, make, setOptions, state, tell } from "./shared.js";
import { closeImage, showImages } from "./images.js";
import { showLearning, showProgress } from "./learning.js";
import { showSamples } from "./samples.js";
import { chosenModel, chosenSettings, showSettings } from "./settings.js";

const POLL_MILLISECONDS = 1000;
const LARGEST_UPLOAD = 500e6;
let [tab, stamp, uploads, asked] = ["images", "", 0, 0];

function show() {
  const isEmpty = !state.folder.images.length && !state.folder.samples?.length;
  if (!state.folder.images.length) closeImage();
  if (!state.folder.images.length && tab === "images" && !isEmpty) tab = "samples";
  document.body.classList.toggle("plates", Boolean(state.folder.isPlates));
  for (const id of ["tabs", "add-images", "downloads"]) byId(id).hidden = isEmpty;
  byId("start").hidden = !isEmpty;
  byId("where").textContent = state.folder.path;
  for (const button of byId("tabs").children) {
    button.ariaPressed = button.dataset.tab === tab;
    byId(button.dataset.tab).hidden = isEmpty || button.dataset.tab !== tab;
  }
  showSettings();
  if (!isEmpty) ({ images: showImages, samples: showSamples, learn: showLearning })[tab]?.();
}

async function refresh() {
  const turn = ++asked;
  const answer = await askFolder(`?known=${encodeURIComponent(stamp)}`);
  if (turn !== asked) return;
  stamp = answer.stamp;
  const doing = uploads ? `Adding ${counted(uploads, "file")}…` : answer.counting ? "Counting…" : "";
  byId("activity").textContent = doing || (answer.learning === null ? "" : `Learning, ${Math.round(100 * answer.learning)}%`);
  showProgress(answer.learning);
  tell("server", answer.problems);
  if (!answer.folder) return;
  if (answer.learned.length !== state.learned.length) state.workspace = await ask("workspace");
  Object.assign(state, { folder: answer.folder, learned: answer.learned });
  show();
}
state.refresh = () => refresh().then(() => tell("connection"), (error) => tell("connection", [error.message]));

async function poll() {
  await state.refresh();
  setTimeout(poll, POLL_MILLISECONDS);
}

function openFolder(key) {
  [state.folderKey, stamp, tab] = [key, "", "images"];
  closeImage();
  history.replaceState(null, "", `#${key}`);
  setOptions(byId("folders"), state.workspace.folders, key);
  for (const link of byId("downloads").children) link.href = `api/${key}/files/${link.dataset.file}`;
}

// Sheets go last, and each names the images that came with it. `files` are pairs of a file and its dropped folder.
async function upload(files) {
  const [folder, model, settings, drop] = [state.folderKey, chosenModel(), chosenSettings(), crypto.randomUUID()];
  const isSheet = (file) => /\.(csv|tsv|xls[xm])$/i.test(file.name);
  const [problems, notices] = [[], []];
  const said = () => [tell("upload", [...problems]), tell("uploaded", [...notices], false)];
  uploads += files.length;
  said();
  for (const [file, within] of files.sort(([a], [b]) => isSheet(a) - isSheet(b) || a.name.localeCompare(b.name, "en", { numeric: true }))) {
    try {
      if (file.size > LARGEST_UPLOAD) throw new Error(`${file.name} is larger than 500 MB; count it with the predict command.`);
      const query = new URLSearchParams({ name: file.name, model, settings, drop: `${drop}/${within}` });
      notices.push(...(await ask(`${folder}/uploads?${query}`, "PUT", file)).notices);
    } catch (error) {
      problems.push(error.message);
    }
    uploads -= 1;
    said();
  }
  state.refresh();
}

async function filesIn(entry, within = "") {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) return [[await new Promise((found, failed) => entry.file(found, failed)), within]];
  const [reader, files] = [entry.createReader(), []];
  for (let batch; (batch = await new Promise((found) => reader.readEntries(found))).length; ) {
    for (const inner of batch) files.push(...(await filesIn(inner, `${within}${entry.name}/`)));
  }
  return files;
}

byId("tabs").onclick = ({ target }) => {
  tab = target.dataset.tab ?? tab;
  tell("action");
  show();
};
byId("add-images").onclick = byId("drop").onclick = () => byId("files").click();
byId("files").onchange = ({ target }) => {
  upload([...target.files].map((file) => [file, ""]));
  target.value = "";
};
ondragover = ondragleave = ondrop = async (event) => {
  event.preventDefault();
  document.body.classList.toggle("dropping", event.type === "dragover");
  if (event.type !== "drop") return;
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => (item.webkitGetAsEntry() ? filesIn(item.webkitGetAsEntry()) : [[item.getAsFile(), ""]]));
  upload((await Promise.all(found)).flat());
};
onbeforeunload = (event) => void (uploads && event.preventDefault());

state.workspace = await ask("workspace");
const [[first], ...earlier] = Object.entries(state.workspace.folders);
const choose = (key) => {
  openFolder(key);
  state.refresh();
};
byId("folders").hidden = !earlier.length;
byId("folders").onchange = ({ target }) => choose(target.value);
if (earlier.length) byId("earlier").append(make("h2", {}, "Or open earlier results"));
for (const [key, title] of earlier) byId("earlier").append(make("button", { className: "link", onclick: () => choose(key) }, title));
Object.entries(state.workspace.models).forEach(([value, title], index) => {
  byId("models").append(make("label", {}, make("input", { type: "radio", name: "model", value, checked: !index }), ` ${title}`));
});
openFolder(location.hash.slice(1) in state.workspace.folders ? location.hash.slice(1) : first);
poll();
