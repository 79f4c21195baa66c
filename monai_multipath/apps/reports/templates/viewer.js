// A picture with outlines that zooms and pans by mouse, trackpad, touch and keyboard.
// Positions are the image's own pixels; outlines are SVG paths in half pixels.
class Viewer {
  static TAP_SLACK = 5;
  static LARGEST_ZOOM = 40;

  constructor(stage) {
    this.stage = stage;
    this.canvas = stage.appendChild(document.createElement("canvas"));
    this.pointers = new Map();
    // layers: {image, box}. shapes: {path, colour, dashed, x, y, reach}; those with a position are skipped when out of view.
    // labels: {text, x, y, size}.
    Object.assign(this, { width: 1, height: 1, zoom: 1, x: 0, y: 0, layers: [], shapes: [], labels: [], outlines: true });
    // A page sets these. While `draws` is true, one pointer draws a stroke in place of panning.
    Object.assign(this, { draws: false, stroke: null, ontap() {}, onstroke() {}, onhover() {}, onmove() {}, onpaint() {} });
    stage.tabIndex = 0;
    new ResizeObserver(() => (this.fitted ? this.fit() : this.paint())).observe(stage);
    stage.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    stage.addEventListener("pointerdown", (event) => this.down(event));
    stage.addEventListener("pointermove", (event) => this.move(event));
    for (const type of ["pointerup", "pointercancel"]) stage.addEventListener(type, (event) => this.up(event));
    stage.addEventListener("contextmenu", (event) => event.preventDefault());
  }

  show(width, height, layers, shapes = []) {
    Object.assign(this, { width, height, layers, shapes, stroke: null });
    for (const { image } of layers) if (!image.complete) image.addEventListener("load", () => this.paint());
    this.fit();
  }

  get leastZoom() {
    return Math.min(this.stage.clientWidth / this.width, this.stage.clientHeight / this.height) || 1;
  }

  // The part of the image that is in view: left, top, right and bottom.
  get box() {
    const [[left, top], [right, bottom]] = [[0, 0], [this.stage.clientWidth, this.stage.clientHeight]].map((at) => this.toImage(at));
    return [Math.max(0, left), Math.max(0, top), Math.min(this.width, right), Math.min(this.height, bottom)];
  }

  get middle() {
    return [this.stage.clientWidth / 2, this.stage.clientHeight / 2];
  }

  toImage([x, y]) {
    return [(x - this.x) / this.zoom, (y - this.y) / this.zoom];
  }

  fit() {
    this.centre(this.width / 2, this.height / 2, this.leastZoom);
  }

  centre(x, y, zoom) {
    this.zoom = Math.max(this.leastZoom, Math.min(zoom, Viewer.LARGEST_ZOOM));
    this.place(this.middle[0] - x * this.zoom, this.middle[1] - y * this.zoom);
  }

  zoomBy(factor, at = this.middle) {
    const [x, y] = this.toImage(at);
    this.zoom = Math.max(this.leastZoom, Math.min(this.zoom * factor, Viewer.LARGEST_ZOOM));
    if (this.zoom === this.leastZoom) this.fit();
    else this.place(at[0] - x * this.zoom, at[1] - y * this.zoom);
  }

  // The middle of the stage always stays on the image.
  place(x, y) {
    const within = (value, middle, side) => Math.min(middle, Math.max(value, middle - side * this.zoom));
    [this.x, this.y] = [within(x, this.middle[0], this.width), within(y, this.middle[1], this.height)];
    this.fitted = this.zoom === this.leastZoom;
    this.paint();
    this.onmove();
  }

  // Returns whether the key was one of the viewer's.
  key({ key, shiftKey }) {
    const step = shiftKey ? 8 : 80;
    const way = { ArrowLeft: [step, 0], ArrowRight: [-step, 0], ArrowUp: [0, step], ArrowDown: [0, -step] }[key];
    const factor = { "+": 1.5, "=": 1.5, "-": 1 / 1.5, 0: 0 }[key];
    if (way) this.place(this.x + way[0], this.y + way[1]);
    if (factor !== undefined) this.zoomBy(factor);
    return Boolean(way) || factor !== undefined;
  }

  at(event) {
    const { left, top } = this.stage.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  // A trackpad's pinch arrives as a wheel with Ctrl, in much smaller steps.
  wheel(event) {
    event.preventDefault();
    const [across, down] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 30 : 1));
    if (!event.ctrlKey && Math.abs(across) > Math.abs(down)) this.place(this.x - across, this.y - down);
    else this.zoomBy(Math.exp(Math.max(-0.4, Math.min(0.4, -down * (event.ctrlKey ? 0.01 : 0.002)))), this.at(event));
  }

  down(event) {
    this.stage.setPointerCapture(event.pointerId);
    this.pointers.set(event.pointerId, this.at(event));
    const plain = this.pointers.size === 1 && event.button === 0 && !event.shiftKey;
    this.tap = plain ? this.at(event) : null;
    this.stroke = plain && this.draws ? [this.toImage(this.at(event))] : null;
  }

  move(event) {
    const [now, before] = [this.at(event), this.pointers.get(event.pointerId)];
    if (!before) return this.onhover(this.toImage(now));
    const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
    if (this.tap && distance(now, this.tap) < Viewer.TAP_SLACK) return;
    this.tap = null;
    const other = [...this.pointers].find(([id]) => id !== event.pointerId)?.[1];
    this.pointers.set(event.pointerId, now);
    if (this.stroke) {
      this.stroke.push(this.toImage(now));
      return this.paint();
    }
    const share = other ? 0.5 : 1;
    this.place(this.x + share * (now[0] - before[0]), this.y + share * (now[1] - before[1]));
    if (other) this.zoomBy(distance(now, other) / (distance(before, other) || 1), [0, 1].map((i) => (now[i] + other[i]) / 2));
  }

  up(event) {
    const { tap, stroke } = this;
    this.pointers.delete(event.pointerId);
    this.tap = this.stroke = null;
    if (event.type === "pointerup" && tap) this.ontap(this.toImage(tap));
    else if (event.type === "pointerup" && stroke) this.onstroke(stroke);
    this.paint();
  }

  paint() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.draw();
    });
  }

  draw() {
    const [canvas, ratio, context] = [this.canvas, devicePixelRatio, this.canvas.getContext("2d")];
    [canvas.width, canvas.height] = [this.stage.clientWidth * ratio, this.stage.clientHeight * ratio];
    context.setTransform(ratio * this.zoom, 0, 0, ratio * this.zoom, ratio * this.x, ratio * this.y);
    for (const { image, box = [0, 0, this.width, this.height], isOutlines } of this.layers) {
      if (!image.naturalWidth || (isOutlines && !this.outlines)) continue;
      context.imageSmoothingEnabled = (this.zoom * (box[2] - box[0])) / image.naturalWidth < 5;
      context.drawImage(image, box[0], box[1], box[2] - box[0], box[3] - box[1]);
    }
    context.scale(0.5, 0.5);
    const [left, top, right, bottom] = this.box;
    const inView = ({ x, y, reach }) => !(x < left - reach || x > right + reach || y < top - reach || y > bottom + reach);
    const shapes = this.outlines ? this.shapes.filter(inView) : [];
    // A dark edge keeps an outline visible on any background. It is left out where outlines would crowd.
    const width = this.fitted ? 1.4 : 2;
    for (const shape of shapes.length < 1000 ? shapes : []) this.line(shape.path, "#000a", width + 1.6, shape.dashed);
    for (const shape of shapes) this.line(shape.path, shape.colour, width, shape.dashed);
    this.onpaint(context);
    context.setLineDash([]);
    for (const { text, x, y, size } of this.outlines ? this.labels : []) {
      const height = 2 * Math.max(10 / this.zoom, Math.min(size, 22 / this.zoom));
      Object.assign(context, { font: `bold ${height}px system-ui`, textAlign: "center", lineWidth: height / 5, strokeStyle: "#000c", fillStyle: "white" });
      context.strokeText(text, 2 * x, 2 * y);
      context.fillText(text, 2 * x, 2 * y);
    }
  }

  // The width is in screen pixels at any zoom.
  line(path, colour, width, dashed = false) {
    const [context, pixel] = [this.canvas.getContext("2d"), 2 / this.zoom];
    Object.assign(context, { strokeStyle: colour, lineWidth: width * pixel, lineJoin: "bevel" });
    context.setLineDash(dashed ? [5 * pixel, 4 * pixel] : []);
    context.stroke(path);
  }
}
