/**
 * An image with outlines that zooms and pans by mouse, trackpad, touch and keyboard.
 * The report and the review page both use it.
 */
// biome-ignore lint/correctness/noUnusedVariables: a global, since a report is one file and cannot import a module.
class Viewer {
  /** How far a pointer may move, in screen pixels, and still click. */
  static TAP_SLACK = 5;
  static LARGEST_ZOOM = 40;

  width = 1;
  height = 1;
  zoom = 1;
  /** Where the image's top left corner lies on the stage. */
  x = 0;
  y = 0;
  fitted = false;
  outlines = true;
  /** While this is true, dragging draws a stroke instead of panning. */
  draws = false;
  /** @type {Layer[]} */
  layers = [];
  /** @type {Shape[]} */
  shapes = [];
  /** @type {TextLabel[]} */
  labels = [];
  /** @type {Point[] | null} The stroke that is being drawn. */
  stroke = null;
  /** @type {Point | null} Where a pointer went down, until it moves. */
  tap = null;
  /** @type {Map<number, Point>} */
  pointers = new Map();
  /** @type {number | null} */
  frame = null;

  // The page sets these handlers. They get image coordinates.
  /** @type {(point: Point) => void} */
  ontap = () => {};
  /** @type {(point: Point) => void} */
  onhover = () => {};
  /** @type {(points: Point[]) => void} */
  onstroke = () => {};
  /** @type {(context: CanvasRenderingContext2D) => void} */
  onpaint = () => {};
  onmove = () => {};

  /** @param {HTMLElement} stage The element that the viewer fills. */
  constructor(stage) {
    this.stage = stage;
    this.canvas = stage.appendChild(document.createElement("canvas"));
    this.context = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
    stage.tabIndex = 0;
    new ResizeObserver(() => (this.fitted ? this.fit() : this.paint())).observe(stage);
    stage.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    stage.addEventListener("pointerdown", (event) => this.down(event));
    stage.addEventListener("pointermove", (event) => this.move(event));
    stage.addEventListener("pointerup", (event) => this.up(event));
    stage.addEventListener("pointercancel", (event) => this.up(event));
    stage.addEventListener("contextmenu", (event) => event.preventDefault());
  }

  /**
   * Show another image, fitted to the stage.
   * @param {number} width
   * @param {number} height
   * @param {Layer[]} layers
   * @param {Shape[]} shapes
   */
  show(width, height, layers, shapes = []) {
    Object.assign(this, { width, height, layers, shapes, stroke: null });
    for (const { image } of layers) if (!image.complete) image.addEventListener("load", () => this.paint());
    this.fit();
  }

  get leastZoom() {
    return Math.min(this.stage.clientWidth / this.width, this.stage.clientHeight / this.height) || 1;
  }

  /** The part of the image that is in view: left, top, right and bottom. */
  get box() {
    const [left, top] = this.toImage([0, 0]);
    const [right, bottom] = this.toImage([this.stage.clientWidth, this.stage.clientHeight]);
    return [Math.max(0, left), Math.max(0, top), Math.min(this.width, right), Math.min(this.height, bottom)];
  }

  get middle() {
    return [this.stage.clientWidth / 2, this.stage.clientHeight / 2];
  }

  /** @param {Point} point On the stage. */
  toImage([x, y]) {
    return [(x - this.x) / this.zoom, (y - this.y) / this.zoom];
  }

  fit() {
    this.centre(this.width / 2, this.height / 2, this.leastZoom);
  }

  /**
   * Put a point of the image in the middle of the stage.
   * @param {number} x
   * @param {number} y
   * @param {number} zoom
   */
  centre(x, y, zoom) {
    this.zoom = Math.max(this.leastZoom, Math.min(zoom, Viewer.LARGEST_ZOOM));
    this.place(this.middle[0] - x * this.zoom, this.middle[1] - y * this.zoom);
  }

  /**
   * @param {number} factor
   * @param {Point} at The point of the stage that stays in place.
   */
  zoomBy(factor, at = this.middle) {
    const [x, y] = this.toImage(at);
    this.zoom = Math.max(this.leastZoom, Math.min(this.zoom * factor, Viewer.LARGEST_ZOOM));
    if (this.zoom === this.leastZoom) this.fit();
    else this.place(at[0] - x * this.zoom, at[1] - y * this.zoom);
  }

  /**
   * Move the image's top left corner, as far as the middle of the stage stays on the image.
   * @param {number} x
   * @param {number} y
   */
  place(x, y) {
    /** @type {(value: number, middle: number, side: number) => number} */
    const within = (value, middle, side) => Math.min(middle, Math.max(value, middle - side * this.zoom));
    [this.x, this.y] = [within(x, this.middle[0], this.width), within(y, this.middle[1], this.height)];
    this.fitted = this.zoom === this.leastZoom;
    this.paint();
    this.onmove();
  }

  /**
   * Pan or zoom by a key, and return whether the key was one of the viewer's.
   * @param {KeyboardEvent} event
   */
  key({ key, shiftKey }) {
    const step = shiftKey ? 8 : 80;
    const way = { ArrowLeft: [step, 0], ArrowRight: [-step, 0], ArrowUp: [0, step], ArrowDown: [0, -step] }[key];
    const factor = { "+": 1.5, "=": 1.5, "-": 1 / 1.5, 0: 0 }[key];
    if (way) this.place(this.x + way[0], this.y + way[1]);
    if (factor !== undefined) this.zoomBy(factor);
    return Boolean(way) || factor !== undefined;
  }

  /**
   * Return an event's position on the stage.
   * @param {MouseEvent} event
   */
  at(event) {
    const { left, top } = this.stage.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  /**
   * A trackpad's pinch arrives as a wheel with Ctrl, in much smaller steps.
   * @param {WheelEvent} event
   */
  wheel(event) {
    event.preventDefault();
    const [across, down] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 30 : 1));
    if (!event.ctrlKey && Math.abs(across) > Math.abs(down)) this.place(this.x - across, this.y - down);
    else this.zoomBy(Math.exp(Math.max(-0.4, Math.min(0.4, -down * (event.ctrlKey ? 0.01 : 0.002)))), this.at(event));
  }

  /** @param {PointerEvent} event */
  down(event) {
    this.stage.setPointerCapture(event.pointerId);
    this.pointers.set(event.pointerId, this.at(event));
    const plain = this.pointers.size === 1 && event.button === 0 && !event.shiftKey;
    this.tap = plain ? this.at(event) : null;
    this.stroke = plain && this.draws ? [this.toImage(this.at(event))] : null;
  }

  /** @param {PointerEvent} event */
  move(event) {
    const [now, before] = [this.at(event), this.pointers.get(event.pointerId)];
    if (!before) return this.onhover(this.toImage(now));
    /** @type {(a: Point, b: Point) => number} */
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
    if (!other) return;
    const between = [(now[0] + other[0]) / 2, (now[1] + other[1]) / 2];
    this.zoomBy(distance(now, other) / (distance(before, other) || 1), between);
  }

  /** @param {PointerEvent} event */
  up(event) {
    const { tap, stroke } = this;
    this.pointers.delete(event.pointerId);
    this.tap = this.stroke = null;
    if (event.type === "pointerup" && tap) this.ontap(this.toImage(tap));
    else if (event.type === "pointerup" && stroke) this.onstroke(stroke);
    this.paint();
  }

  /** Draw at the next animation frame, once however often this is called. */
  paint() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.draw();
    });
  }

  draw() {
    const { canvas, context } = this;
    const ratio = devicePixelRatio;
    [canvas.width, canvas.height] = [this.stage.clientWidth * ratio, this.stage.clientHeight * ratio];
    context.setTransform(ratio * this.zoom, 0, 0, ratio * this.zoom, ratio * this.x, ratio * this.y);
    for (const { image, box = [0, 0, this.width, this.height], isOutlines } of this.layers) {
      if (!image.naturalWidth || (isOutlines && !this.outlines)) continue;
      context.imageSmoothingEnabled = (this.zoom * (box[2] - box[0])) / image.naturalWidth < 5;
      context.drawImage(image, box[0], box[1], box[2] - box[0], box[3] - box[1]);
    }
    context.scale(0.5, 0.5);
    const [left, top, right, bottom] = this.box;
    /** @param {Shape} shape */
    const inView = ({ x = 0, y = 0, reach = Infinity }) =>
      !(x < left - reach || x > right + reach || y < top - reach || y > bottom + reach);
    const shapes = this.outlines ? this.shapes.filter(inView) : [];
    // A dark edge keeps an outline visible on any background. It is left out where outlines would crowd.
    const width = this.fitted ? 1.4 : 2;
    for (const shape of shapes.length < 1000 ? shapes : []) this.line(shape.path, "#000a", width + 1.6, shape.dashed);
    for (const shape of shapes) this.line(shape.path, shape.colour, width, shape.dashed);
    this.onpaint(context);
    context.setLineDash([]);
    for (const { text, x, y, size } of this.outlines ? this.labels : []) {
      const height = 2 * Math.max(10 / this.zoom, Math.min(size, 22 / this.zoom));
      Object.assign(context, {
        font: `bold ${height}px system-ui`,
        textAlign: "center",
        lineWidth: height / 5,
        strokeStyle: "#000c",
        fillStyle: "white",
      });
      context.strokeText(text, 2 * x, 2 * y);
      context.fillText(text, 2 * x, 2 * y);
    }
  }

  /**
   * @param {Path2D} path
   * @param {string} colour
   * @param {number} width In screen pixels, at any zoom.
   */
  line(path, colour, width, dashed = false) {
    const { context } = this;
    const pixel = 2 / this.zoom;
    Object.assign(context, { strokeStyle: colour, lineWidth: width * pixel, lineJoin: "bevel" });
    context.setLineDash(dashed ? [5 * pixel, 4 * pixel] : []);
    context.stroke(path);
  }
}
