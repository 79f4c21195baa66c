// The report's sortable tables and its picture viewer.
// Jinja includes this file and viewer.js in the page, so neither may hold Jinja's delimiters.

/** @type {<Id extends keyof ReportElements>(id: Id) => ReportElements[Id]} */
const byId = (id) => /** @type {never} */ (document.getElementById(id));
const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

/**
 * Sort a table by a column, with empty cells last. A cell's data-value, if it has one, takes the place of its text.
 * @param {HTMLTableElement} table
 * @param {HTMLTableCellElement} heading
 */
function sortTable(table, heading) {
  const body = table.tBodies[0];
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  /** @param {HTMLTableRowElement} row */
  const value = (row) => row.cells[heading.cellIndex].dataset.value ?? row.cells[heading.cellIndex].textContent;
  /** @type {(a: string, b: string) => number} */
  const compare = (a, b) => {
    const difference = Number(a) - Number(b);
    return Number(!a) - Number(!b) || sign * (Number.isNaN(difference) ? naturalOrder(a, b) : difference);
  };
  body.append(...[...body.rows].sort((a, b) => compare(value(a), value(b))));
  for (const other of table.rows[0].cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
}

function setUpPictures() {
  const dialog = byId("viewer");
  const viewer = new Viewer(byId("stage"));
  /** @type {HTMLElement} */
  let shown;
  /** @type {number[][]} Each object's x and y, as shares of the image's sides, its diameter and its confidence. */
  let objects = [];

  /** @param {HTMLElement} view A card's thumbnail. */
  function show(view) {
    shown = view;
    objects = JSON.parse(view.dataset.objects ?? "[]");
    const layers = [...view.querySelectorAll("img")].map((img) => ({
      image: Object.assign(new Image(), { src: img.src }),
      isOutlines: img.classList.contains("outlines"),
    }));
    const shapes = [...view.querySelectorAll("path")].map((path) => ({
      path: new Path2D(path.getAttribute("d") ?? ""),
      colour: path.getAttribute("stroke") ?? "",
    }));
    byId("viewer-title").textContent = view.nextElementSibling?.textContent ?? "";
    byId("pointed").textContent = "";
    if (!dialog.open) dialog.showModal();
    viewer.labels = [...view.querySelectorAll("text")].map((label) => {
      const [x, y, size] = ["x", "y", "font-size"].map((name) => Number(label.getAttribute(name)) / 2);
      return { text: label.textContent, x, y, size };
    });
    viewer.show(Number(view.dataset.width), Number(view.dataset.height), layers, shapes);
  }

  /** @param {number} step 1 for the next picture, or -1 for the one before. */
  function browse(step) {
    const views = /** @type {HTMLElement[]} */ ([...document.querySelectorAll("figure:not([hidden]) .view")]);
    show(views[(views.indexOf(shown) + step + views.length) % views.length]);
  }

  /** @param {Point} point */
  function describeNearest([x, y]) {
    const distances = objects.map(([u, v]) => Math.hypot(u * viewer.width - x, v * viewer.height - y));
    const index = distances.indexOf(Math.min(...distances));
    if (index < 0) return;
    const [, , diameter, confidence] = objects[index];
    const size = `${diameter} ${shown.dataset.unit} across`;
    byId("pointed").textContent = `Nearest: number ${index + 1}, ${size}, confidence ${confidence.toFixed(2)}`;
  }

  viewer.onhover = viewer.ontap = describeNearest;
  viewer.onmove = () => {
    byId("zoom").textContent = `${Math.round(100 * viewer.zoom)}%`;
  };
  byId("search").oninput = byId("only-flagged").onchange = () => {
    const text = byId("search").value.toLowerCase();
    for (const figure of document.querySelectorAll("figure")) {
      const wanted = !byId("only-flagged").checked || figure.classList.contains("flagged");
      figure.hidden = !wanted || !figure.dataset.name?.toLowerCase().includes(text);
    }
  };
  byId("show-outlines").onchange = () => {
    viewer.outlines = byId("show-outlines").checked;
    document.body.classList.toggle("plain", !viewer.outlines);
    viewer.paint();
  };
  byId("previous").onclick = () => browse(-1);
  byId("next").onclick = () => browse(1);
  byId("close").onclick = () => dialog.close();
  for (const view of document.querySelectorAll("button")) {
    if (view.classList.contains("view")) view.onclick = () => show(view);
  }
  dialog.onkeydown = (event) => {
    // The arrows pan a picture that is zoomed in.
    const step = { PageUp: -1, PageDown: 1, ...(viewer.fitted && { ArrowLeft: -1, ArrowRight: 1 }) }[event.key];
    if (step) browse(step);
    else if (event.key.toLowerCase() === "o") byId("show-outlines").click();
    else if (!event.ctrlKey && !event.metaKey) viewer.key(event);
  };
}

for (const table of document.querySelectorAll("table")) {
  for (const heading of table.querySelectorAll("th")) heading.onclick = () => sortTable(table, heading);
}
window.onbeforeprint = () => {
  byId("method")?.setAttribute("open", "");
  for (const image of document.images) image.loading = "eager";
};
if (byId("viewer")) setUpPictures();
