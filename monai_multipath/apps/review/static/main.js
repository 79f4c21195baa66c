// Starts the page, uploads dropped files, and polls the server to keep every tab up to date.
import { showConditions } from "./conditions.js";
import { closeImage, showImages } from "./images.js";
import { showLearning, showProgress } from "./learning.js";
import { showSamples } from "./samples.js";
import { chosenModel, chosenSettings, showSettings } from "./settings.js";
import { ask, askFolder, byId, counted, EMPTY_FOLDER, make, messageOf, setOptions, state, tell } from "./shared.js";

/** @typedef {"images" | "samples" | "conditions" | "learn" | "again"} Tab */
/** @typedef {{file: File, within: string}} Upload A file, and its path within the dropped folder. */

const POLL_MILLISECONDS = 1000;
const LARGEST_UPLOAD = 500e6;
/** @type {Tab} */
let tab = "images";
let stamp = "";
let uploads = 0;
let latestRequest = 0;

function show() {
  const { images, samples, isPlates, path } = state.folder;
  const isEmpty = !images.length && !samples.length;
  if (!images.length) closeImage();
  if (!images.length && tab === "images" && !isEmpty) tab = "samples";
  document.body.classList.toggle("plates", isPlates);
  byId("tabs").hidden = byId("add-images").hidden = byId("downloads").hidden = isEmpty;
  byId("start").hidden = !isEmpty;
  byId("where").textContent = path;
  for (const button of byId("tabs").querySelectorAll("button")) {
    const name = /** @type {Tab} */ (button.dataset.tab);
    button.ariaPressed = String(name === tab);
    byId(name).hidden = isEmpty || name !== tab;
  }
  showSettings();
  if (!isEmpty && tab !== "again")
    ({ images: showImages, samples: showSamples, conditions: showConditions, learn: showLearning })[tab]();
}

/** @param {Status} status */
function activity({ counting, learning }) {
  if (uploads) return `Adding ${counted(uploads, "file")}…`;
  if (counting) return "Counting…";
  return learning === null ? "" : `Learning, ${Math.round(100 * learning)}%`;
}

async function refresh() {
  const request = ++latestRequest;
  /** @type {Status} */
  const status = await askFolder(`?known=${encodeURIComponent(stamp)}`);
  if (request !== latestRequest) return;
  stamp = status.stamp;
  byId("activity").textContent = activity(status);
  showProgress(status.learning);
  tell("server", status.problems);
  if (!status.folder) return;
  if (status.learned.length !== state.learned.length) state.workspace = await ask("workspace");
  state.folder = { ...EMPTY_FOLDER, ...status.folder };
  state.learned = status.learned;
  show();
}
state.refresh = () =>
  refresh().then(
    () => tell("connection"),
    (error) => tell("connection", [messageOf(error)]),
  );

async function poll() {
  await state.refresh();
  setTimeout(poll, POLL_MILLISECONDS);
}

/** @param {string} key */
function openFolder(key) {
  [state.folderKey, stamp, tab] = [key, "", "images"];
  closeImage();
  history.replaceState(null, "", `#${key}`);
  setOptions(byId("folders"), state.workspace.folders, key);
  for (const link of byId("downloads").querySelectorAll("a")) link.href = `api/${key}/files/${link.dataset.file}`;
}

/** @param {string} key */
function switchFolder(key) {
  openFolder(key);
  state.refresh();
}

/**
 * Upload files one by one. Sample sheets go last, since they name the images that were dropped with them.
 * @param {Upload[]} files
 */
async function upload(files) {
  const [folder, model, settings, drop] = [state.folderKey, chosenModel(), chosenSettings(), crypto.randomUUID()];
  /** @param {File} file */
  const isSheet = (file) => Number(/\.(csv|tsv|xls[xm])$/i.test(file.name));
  /** @type {string[][]} */
  const [problems, notices] = [[], []];
  const report = () => {
    tell("upload", [...problems]);
    tell("uploaded", [...notices], false);
  };
  uploads += files.length;
  report();
  files.sort(
    ({ file: a }, { file: b }) => isSheet(a) - isSheet(b) || a.name.localeCompare(b.name, "en", { numeric: true }),
  );
  for (const { file, within } of files) {
    try {
      if (file.size > LARGEST_UPLOAD)
        throw new Error(`${file.name} is larger than 500 MB; count it with the predict command.`);
      const query = new URLSearchParams({ name: file.name, model, settings, drop: `${drop}/${within}` });
      /** @type {{notices: string[]}} */
      const answer = await ask(`${folder}/uploads?${query}`, "PUT", file);
      notices.push(...answer.notices);
    } catch (error) {
      problems.push(messageOf(error));
    }
    uploads -= 1;
    report();
  }
  state.refresh();
}

/**
 * List the files in a dropped file or folder, except hidden ones.
 * @param {FileSystemEntry} entry
 * @returns {Promise<Upload[]>}
 */
async function filesIn(entry, within = "") {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) =>
      /** @type {FileSystemFileEntry} */ (entry).file(resolve, reject),
    );
    return [{ file, within }];
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  const files = [];
  while (true) {
    /** @type {FileSystemEntry[]} */
    const batch = await new Promise((resolve) => reader.readEntries(resolve));
    if (!batch.length) return files;
    for (const inner of batch) files.push(...(await filesIn(inner, `${within}${entry.name}/`)));
  }
}

for (const button of byId("tabs").querySelectorAll("button")) {
  button.onclick = () => {
    tab = /** @type {Tab} */ (button.dataset.tab);
    tell("action");
    show();
  };
}
byId("add-images").onclick = byId("drop").onclick = () => byId("files").click();
byId("files").onchange = () => {
  upload([...(byId("files").files ?? [])].map((file) => ({ file, within: "" })));
  byId("files").value = "";
};
window.ondragover =
  window.ondragleave =
  window.ondrop =
    async (event) => {
      event.preventDefault();
      document.body.classList.toggle("dropping", event.type === "dragover");
      if (event.type !== "drop" || !event.dataTransfer) return;
      const found = [...event.dataTransfer.items].map((item) => {
        const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
        if (entry) return filesIn(entry);
        return file ? [{ file, within: "" }] : [];
      });
      upload((await Promise.all(found)).flat());
    };
window.onbeforeunload = (event) => {
  if (uploads) event.preventDefault();
};

state.workspace = await ask("workspace");
const [[first], ...earlier] = Object.entries(state.workspace.folders);
byId("folders").hidden = !earlier.length;
byId("folders").onchange = () => switchFolder(byId("folders").value);
if (earlier.length) byId("earlier").append(make("h2", {}, "Or open earlier results"));
for (const [key, title] of earlier)
  byId("earlier").append(make("button", { className: "link", onclick: () => switchFolder(key) }, title));
Object.entries(state.workspace.models).forEach(([value, title], index) => {
  const radio = make("input", { type: "radio", name: "model", value, checked: !index });
  byId("models").append(make("label", {}, radio, ` ${title}`));
});
openFolder(location.hash.slice(1) in state.workspace.folders ? location.hash.slice(1) : first);
poll();
