// What the page's parts share: the folder as the server last described it, and the ways to talk to the server.
export const state = { folderKey: "", workspace: null, folder: { images: [] }, shownKey: null, learned: [], refresh: () => {} };
export const byId = (id) => document.getElementById(id);

// Text always goes in as text, so no name can become markup.
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function setOptions(select, titles, chosen) {
  const key = JSON.stringify([titles, chosen]);
  if (select.shown === key) return;
  select.shown = key;
  select.replaceChildren(...Object.entries(titles).map(([value, title]) => new Option(title, value, false, value === chosen)));
}

export const counted = (number, thing) => `${number.toLocaleString("en")} ${number === 1 ? thing : thing.replace(/y$/, "ie") + "s"}`;
export const thing = () => (state.folder.isPlates ? "colony" : "object");

export async function ask(path, method = "GET", body = undefined) {
  const isJson = body && !(body instanceof Blob);
  const options = { method, body: isJson ? JSON.stringify(body) : body, headers: isJson ? { "Content-Type": "application/json" } : {} };
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The program has stopped, so nothing more is saved. Start it again, and open the address that it prints.");
  });
  const content = await response.json().catch(() => ({ error: "Something went wrong; the terminal says what." }));
  if (!response.ok || content.error) throw new Error(content.error);
  return content;
}

export const askFolder = (path, ...rest) => ask(state.folderKey + path, ...rest);

// Changes reach the server in the order in which they were made.
let queue = Promise.resolve();
export function inTurn(work) {
  const result = queue.then(work);
  queue = result.catch(() => {});
  return result;
}

// Moves no element that is in its place already, since that would take the cursor out of it.
export function setChildren(parent, wanted) {
  const kept = new Set(wanted);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of wanted) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

// Each message belongs to a cause, and goes when that cause is next reported without it.
const [messages, closed] = [new Map(), new Set()];
export function tell(cause, lines = [], isProblem = true) {
  for (const line of messages.get(cause)?.lines ?? []) if (!lines.includes(line)) closed.delete(line);
  messages.set(cause, { lines, isProblem });
  const open = [...messages.values()].map((each) => ({ ...each, lines: each.lines.filter((line) => !closed.has(line)) })).filter((each) => each.lines.length);
  const text = [...new Set(open.flatMap((each) => each.lines))].join("\n");
  if (byId("problems").firstChild.textContent !== text) byId("problems").firstChild.textContent = text;
  byId("problems").className = open.some((each) => each.isProblem) ? "" : "notice";
  byId("problems").hidden = !text;
}

byId("problems").lastChild.onclick = () => {
  for (const { lines } of messages.values()) lines.forEach((line) => closed.add(line));
  tell("closing");
};

// Runs a request, in place of the last one of its kind and of what that one had to say.
export function attempt(cause, request) {
  tell(cause);
  return request.catch((error) => tell(cause, [error.message]));
}
