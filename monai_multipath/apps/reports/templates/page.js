const byId = (id) => document.getElementById(id);
const naturally = new Intl.Collator("en", { numeric: true }).compare;

// A cell's data-value is what it sorts by, where its text would mislead. Empty cells come last.
function sortTable(heading) {
  const [body, sign] = [heading.closest("table").tBodies[0], heading.ariaSort === "ascending" ? -1 : 1];
  const value = (row) => row.cells[heading.cellIndex].dataset.value ?? row.cells[heading.cellIndex].textContent;
  const compare = (a, b) => !a - !b || sign * (Number.isNaN(a - b) ? naturally(a, b) : a - b);
  body.append(...[...body.rows].sort((a, b) => compare(value(a), value(b))));
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
}

function setUpPictures() {
  const [figures, dialog, viewer] = [[...document.querySelectorAll("figure")], byId("viewer"), new Viewer(byId("stage"))];
  let shown, objects;

  function show(view) {
    shown = view;
    objects = JSON.parse(view.dataset.objects);
    const layers = [...view.querySelectorAll("img")].map((img) => ({
      image: Object.assign(new Image(), { src: img.src }),
      isOutlines: img.classList.contains("outlines"),
    }));
    const shapes = [...view.querySelectorAll("path")].map((path) => ({
      path: new Path2D(path.getAttribute("d")),
      colour: path.getAttribute("stroke"),
    }));
    byId("viewer-title").textContent = view.nextElementSibling.textContent;
    byId("pointed").textContent = "";
    if (!dialog.open) dialog.showModal();
    viewer.labels = [...view.querySelectorAll("text")].map((label) => {
      const [x, y, size] = ["x", "y", "font-size"].map((name) => label.getAttribute(name) / 2);
      return { text: label.textContent, x, y, size };
    });
    viewer.show(Number(view.dataset.width), Number(view.dataset.height), layers, shapes);
  }

  function browse(step) {
    const views = [...document.querySelectorAll("figure:not([hidden]) .view")];
    show(views.at((views.indexOf(shown) + step) % views.length));
  }

  viewer.onhover = viewer.ontap = ([x, y]) => {
    const distances = objects.map(([u, v]) => Math.hypot(u * viewer.width - x, v * viewer.height - y));
    const index = distances.indexOf(Math.min(...distances));
    byId("pointed").textContent = index < 0 ? "" :
      `Nearest: number ${index + 1}, ${objects[index][2]} ${shown.dataset.unit} across, confidence ${objects[index][3].toFixed(2)}`;
  };
  viewer.onmove = () => (byId("zoom").textContent = `${Math.round(100 * viewer.zoom)}%`);
  byId("search").oninput = byId("only-flagged").onchange = () => {
    const text = byId("search").value.toLowerCase();
    for (const figure of figures) {
      const wanted = !byId("only-flagged").checked || figure.classList.contains("flagged");
      figure.hidden = !wanted || !figure.dataset.name.toLowerCase().includes(text);
    }
  };
  byId("show-outlines").onchange = ({ target }) => {
    document.body.classList.toggle("plain", !target.checked);
    viewer.outlines = target.checked;
    viewer.paint();
  };
  byId("previous").onclick = () => browse(-1);
  byId("next").onclick = () => browse(1);
  byId("close").onclick = () => dialog.close();
  document.querySelector("main").onclick = ({ target }) => target.closest(".view") && show(target.closest(".view"));
  dialog.onkeydown = (event) => {
    const step = { PageUp: -1, PageDown: 1, ...(viewer.fitted && { ArrowLeft: -1, ArrowRight: 1 }) }[event.key];
    if (step) browse(step);
    else if (event.key.toLowerCase() === "o") byId("show-outlines").click();
    else if (!event.ctrlKey && !event.metaKey) viewer.key(event);
  };
}

for (const heading of document.querySelectorAll("th")) heading.onclick = () => sortTable(heading);
onbeforeprint = () => {
  byId("method")?.setAttribute("open", "");
  for (const image of document.images) image.loading = "eager";
};
if (byId("viewer")) setUpPictures();
