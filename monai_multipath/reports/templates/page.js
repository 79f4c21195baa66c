const byId = (id) => document.getElementById(id);
const figures = [...document.querySelectorAll("figure")];
const [viewer, stage, sheet] = ["viewer", "stage", "sheet"].map(byId);
let shown, objects, x, y, zoom;

function filter() {
  const text = byId("search").value.toLowerCase();
  for (const figure of figures) {
    const wanted = !byId("only-flagged").checked || figure.classList.contains("flagged");
    figure.hidden = !wanted || !figure.dataset.name.toLowerCase().includes(text);
  }
}

function place() {
  sheet.style.transform = `translate(${x}px, ${y}px) scale(${zoom})`;
}

function zoomAt(factor, left, top) {
  [x, y, zoom] = [left - (left - x) * factor, top - (top - y) * factor, zoom * factor];
  place();
}

function show(view) {
  shown = view;
  objects = JSON.parse(view.dataset.objects);
  const [width, height] = ["width", "height"].map((side) => Number(view.firstChild.getAttribute(side)));
  sheet.replaceChildren(...[...view.children].map((image) => image.cloneNode()));
  Object.assign(sheet.style, { width: `${width}px`, height: `${height}px` });
  byId("viewer-title").textContent = view.nextElementSibling.textContent;
  byId("pointed").textContent = "";
  if (!viewer.open) viewer.showModal();
  zoom = Math.min(stage.clientWidth / width, stage.clientHeight / height);
  [x, y] = [(stage.clientWidth - width * zoom) / 2, (stage.clientHeight - height * zoom) / 2];
  place();
}

function describeNearest(event) {
  const box = sheet.getBoundingClientRect();
  const distances = objects.map(([u, v]) =>
    Math.hypot(box.left + u * box.width - event.clientX, box.top + v * box.height - event.clientY));
  const index = distances.indexOf(Math.min(...distances));
  byId("pointed").textContent = index < 0 ? "" :
    `Nearest: object ${index + 1}, ${objects[index][2]} ${shown.dataset.unit} across, confidence ${objects[index][3].toFixed(2)}`;
}

byId("search").oninput = byId("only-flagged").onchange = filter;
byId("show-outlines").onchange = (event) => document.body.classList.toggle("plain", !event.target.checked);
onbeforeprint = () => byId("method")?.setAttribute("open", "");
byId("close").onclick = () => viewer.close();
document.querySelector("main").onclick = (event) => event.target.closest(".view") && show(event.target.closest(".view"));
stage.onwheel = (event) => {
  event.preventDefault();
  zoomAt(event.deltaY < 0 ? 1.25 : 0.8, event.offsetX, event.offsetY);
};
stage.onpointermove = (event) => {
  if (event.buttons) [x, y] = [x + event.movementX, y + event.movementY];
  place();
  describeNearest(event);
};
viewer.onkeydown = (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const factor = { "+": 1.5, "=": 1.5, "-": 1 / 1.5 }[event.key];
  if (step) {
    const views = [...document.querySelectorAll("figure:not([hidden]) .view")];
    show(views.at((views.indexOf(shown) + step) % views.length));
  }
  if (factor) zoomAt(factor, stage.clientWidth / 2, stage.clientHeight / 2);
  if (event.key.toLowerCase() === "o") byId("show-outlines").click();
};
