// What the page's modules share: the folder as the server last described it, requests, messages and DOM helpers.

/** @type {Folder} */
export const EMPTY_FOLDER = {
  path: "",
  model: "",
  source: "",
  isPlates: false,
  images: [],
  discarded: {},
  notes: [],
  classes: {},
  legend: {},
  colours: [],
  outlines: {},
  settings: {},
  advice: {},
  samples: [],
  conditions: { rows: [], names: [], control: "", hasWells: false },
  track: false,
  rules: {},
  rule: "",
  countable: null,
  control: "",
  edits: 0,
  undo: null,
  redo: null,
};

export const state = {
  folderKey: "",
  folder: EMPTY_FOLDER,
  /** @type {Workspace} */
  workspace: { folders: {}, models: {}, plateModels: [] },
  /** The key of the image in the editor, or empty. */
  shownKey: "",
  /** @type {TunedModel[]} */
  learned: [],
  /** Fetch the folder again and show it. main.js sets this. */
  refresh: async () => {},
};

/** @type {<Id extends keyof ReviewElements>(id: Id) => ReviewElements[Id]} */
export const byId = (id) => /** @type {never} */ (document.getElementById(id));

/** @type {<Tag extends keyof TagMap>(parent: Element, tag: Tag) => TagMap[Tag]} The first descendant with a tag. */
export const inside = (parent, tag) => /** @type {never} */ (parent.querySelector(tag));

/**
 * Create an element. Strings are added as text, so that no file name can become markup.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** @type {(tag: "th" | "td", cells: string[]) => HTMLElement} */
export const tableRow = (tag, cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, cell)));

/** @param {string} colour */
export function swatch(colour) {
  const element = make("i");
  element.style.borderColor = colour;
  return element;
}

/** @type {WeakMap<Element, string>} */
const lastContent = new WeakMap();

/**
 * Return whether an element was last built from other content. Rebuilding it needlessly would close its open menu.
 * @param {Element} element
 * @param {unknown} content
 */
export function isStale(element, content) {
  const [before, now] = [lastContent.get(element), JSON.stringify(content)];
  lastContent.set(element, now);
  return before !== now;
}

/**
 * @param {HTMLSelectElement} select
 * @param {Record<string, string>} titles By value.
 * @param {string} chosen
 */
export function setOptions(select, titles, chosen) {
  if (!isStale(select, [titles, chosen])) return;
  select.replaceChildren(
    ...Object.entries(titles).map(([value, title]) => new Option(title, value, false, value === chosen)),
  );
}

/**
 * Like `replaceChildren`, but an element that is in its place is not moved, so it keeps the focus.
 * @param {Element} parent
 * @param {Element[]} wanted
 */
export function setChildren(parent, wanted) {
  const kept = new Set(wanted);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of wanted) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/** @type {(number: number, noun: string) => string} Such as "1 colony" or "1,200 colonies". */
export const counted = (number, noun) =>
  `${number.toLocaleString("en")} ${number === 1 ? noun : `${noun.replace(/y$/, "ie")}s`}`;
export const objectNoun = () => (state.folder.isPlates ? "colony" : "object");

/** @type {(step: "undo" | "redo", titles: UndoTitles) => string} The tooltip of an Undo or Redo button. */
export const undoTitle = (step, titles) =>
  titles[step] ? `${{ undo: "Undo", redo: "Redo" }[step]}: ${titles[step]}` : "";
export const UNDO_STEPS = /** @type {const} */ (["undo", "redo"]);

/**
 * Send a request and return its JSON answer. A failure throws an error whose message is meant for the user.
 * @template [Answer=unknown]
 * @param {string} path
 * @param {string} method
 * @param {object} [body] A file, or an object to send as JSON.
 * @returns {Promise<Answer>}
 */
export async function ask(path, method = "GET", body) {
  const options =
    !body || body instanceof Blob
      ? { body }
      : { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await fetch(`api/${path}`, { method, ...options }).catch(() => {
    throw new Error(
      "The program has stopped, so nothing more is saved. Start it again, and open the address that it prints.",
    );
  });
  const content = await response.json().catch(() => ({ error: "Something went wrong; the terminal says what." }));
  if (!response.ok || content.error) throw new Error(content.error);
  return content;
}

/** @type {typeof ask} A request about the open folder. */
export const askFolder = (path, method, body) => ask(state.folderKey + path, method, body);

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @type {Promise<unknown>} */
let queue = Promise.resolve();

/**
 * Run a request after those queued before it, so that changes reach the server in the order they were made.
 * @template Result
 * @param {() => Promise<Result>} request
 */
export function enqueue(request) {
  const result = queue.then(request);
  queue = result.catch(() => {});
  return result;
}

/** @type {Map<string, {lines: string[], isProblem: boolean}>} The banner's messages, by their source. */
const messages = new Map();
/** @type {Set<string>} */
const dismissed = new Set();

/**
 * Replace one source's messages in the banner. A dismissed line stays hidden for as long as its source repeats it.
 * @param {string} source
 * @param {string[]} lines
 */
export function tell(source, lines = [], isProblem = true) {
  for (const line of messages.get(source)?.lines ?? []) if (!lines.includes(line)) dismissed.delete(line);
  messages.set(source, { lines, isProblem });
  const open = [...messages.values()]
    .map((each) => ({ ...each, lines: each.lines.filter((line) => !dismissed.has(line)) }))
    .filter((each) => each.lines.length);
  const text = [...new Set(open.flatMap((each) => each.lines))].join("\n");
  const paragraph = inside(byId("problems"), "p");
  if (paragraph.textContent !== text) paragraph.textContent = text;
  byId("problems").className = open.some((each) => each.isProblem) ? "" : "notice";
  byId("problems").hidden = !text;
}

inside(byId("problems"), "button").onclick = () => {
  for (const line of [...messages.values()].flatMap(({ lines }) => lines)) dismissed.add(line);
  tell("closing");
};

/**
 * Clear a source's messages, and show the request's error in their place if it fails.
 * @param {string} source
 * @param {Promise<unknown>} request
 */
export function attempt(source, request) {
  tell(source);
  return request.catch((error) => tell(source, [messageOf(error)]));
}

/** @param {Change} change One that is not about the image in the editor. */
export function changeFolder(change) {
  return attempt("action", enqueue(() => askFolder("/changes", "POST", change)).then(state.refresh));
}
