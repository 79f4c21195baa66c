// What the viewer draws. Positions are in image pixels, and paths in half pixels, which keeps their numbers whole.

/** x and y. */
type Point = number[];

interface Layer {
  image: HTMLImageElement;
  /** Left, top, right and bottom. By default the layer covers the whole image. */
  box?: number[];
  /** Whether the layer is hidden with the outlines. */
  isOutlines?: boolean;
}

interface Shape {
  path: Path2D;
  colour: string;
  dashed?: boolean;
  /** A shape with a centre and a reach is skipped while it is out of view. */
  x?: number;
  y?: number;
  reach?: number;
}

interface TextLabel {
  text: string;
  x: number;
  y: number;
  size: number;
}
