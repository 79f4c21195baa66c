// The JSON that the review page exchanges with its server. The Python that writes each part is named above it.

/** `Workspace.describe`. Folders and models are titles by key. */
interface Workspace {
  folders: Record<string, string>;
  models: Record<string, string>;
  plateModels: string[];
}

/** `describe_folder`. The folder and its models are sent only if they have changed since the stamp that the page gave. */
type Status = {
  stamp: string;
  counting: number;
  /** The progress of a fine-tuning, from 0 to 1. */
  learning: number | null;
  problems: string[];
} & ({ folder?: undefined } | { folder: Partial<Folder>; learned: TunedModel[] });

/** What Undo and Redo would do, in words. */
interface UndoTitles {
  undo: string | null;
  redo: string | null;
}

/** `folder_view`, which sends only `path` and `images` for an empty folder. */
interface Folder extends UndoTitles {
  path: string;
  model: string;
  source: string;
  isPlates: boolean;
  images: ImageSummary[];
  /** The keys of removed images, by name. */
  discarded: Record<string, string>;
  notes: string[];
  /** Names by class number; empty if there is one class. */
  classes: Record<string, string>;
  /** CSS colours by their meaning. */
  legend: Record<string, string>;
  /** The names of the colour groups, and the CSS colour of each one's outlines. */
  colours: string[];
  outlines: Record<string, string>;
  settings: Record<string, unknown>;
  /** What to do about each flag. */
  advice: Record<string, string>;
  samples: Record<string, string>[];
  /** The table of means, the conditions' names and the negative control. */
  conditions: { rows: Record<string, string>[]; names: string[]; control: string; hasWells: boolean };
  /** Whether the objects of time series are tracked. */
  track: boolean;
  rules: Record<string, { title: string; countable: number[] }>;
  rule: string;
  countable: number[] | null;
  control: string;
  /** The length of the journal of corrections. */
  edits: number;
}

/** An image's numbers, as the tables have them. */
interface ImageSummary {
  key: string;
  name: string;
  position: number;
  count: number | null;
  modelCount: number | null;
  countedBy: string | null;
  range: (number | null)[];
  flags: string[];
  notes: string[];
  /** Such as the covered share, by their titles. */
  measures: Record<string, string>;
  /** Changes when a frame's tracks do, so that the editor loads them. */
  trackedAt: string;
  /** Counts by colour group. */
  groups: Record<string, number>;
  tooNumerous: boolean;
  /** Whether the model says that the plate shows no colonies to count, and no person has overruled it. */
  notCountable: boolean;
  /** The time series that the image is a frame of. */
  series: string | 0 | null;
  error: string;
  isWaiting: boolean;
  /** When it was marked as done, or empty. */
  done: string;
  /** Whether it can be used for fine-tuning. */
  teaches: boolean;
  /** An undivided image has one region, without a name. */
  regions: RegionSummary[];
}

interface RegionSummary {
  name: string;
  count: number | null;
  flags: string[];
  tooNumerous: boolean;
  /** Its line of the sample sheet, by column. */
  cells: Record<string, string>;
}

/** `learned_models`. */
interface TunedModel {
  name: string;
  path: string;
  training: number;
  validation: number;
  offered: boolean;
  /** Null if there were too few validation images to tell. */
  helped?: boolean | null;
  tuned?: { f1: number; count_error: number };
  parent?: { f1: number; count_error: number };
}

/** `image_view`. A result that has no stored outlines has no `objects`, and cannot be corrected. */
type ImageView = ReadOnlyView | EditableView;

interface CommonView extends UndoTitles {
  brief: ImageSummary;
  version: string;
  edits: number;
  /** The picture and the model's SVG paths are sent only if the page does not have this version. */
  picture?: { photo: string | null; outlines: string | null; size: [number, number] };
  paths?: string[];
  channels: Channel[];
  inRing: boolean;
  stack?: { slices: number; slice: number };
}

interface ReadOnlyView extends CommonView {
  objects?: undefined;
}

interface EditableView extends CommonView {
  objects: { [Column in keyof ObjectRow]: ObjectRow[Column][] };
  /** SVG paths by id: of corrected objects or, in a stack, of all objects in this slice. */
  added: Record<number, string>;
  palette: string[];
  unit: string;
  vessels: (Rim & { name: string })[];
  regions: (TextLabel & { path: string })[];
  divisions: Record<string, Division>;
  exclusions: Point[][];
  overlays: { title: string; colour: string; path: string }[];
  filter: Filter;
  /** How many objects a person added and removed. Null if the image or the model cannot be searched for more. */
  examples: { added: number; removed: number } | null;
}

/** `Search.progress`. It has only the images with offers that the page does not know of yet. */
interface SearchProgress {
  key: string;
  isRunning: boolean;
  searched: number;
  total: number;
  images: { key: string; offers: BriefOffer[] }[];
  notes: string[];
  problems: string[];
}

type BriefOffer = [number: number, likeness: number, removes: number];

/** `Search.view`. An offer removes the object with an id or, if that is 0, adds one with an SVG path and a centre. */
interface Offer {
  number: number;
  likeness: number;
  removes: number;
  path?: string;
  x?: number;
  y?: number;
  reach?: number;
}

/** An offer as the editor draws it. */
interface OfferShape extends Offer {
  outline: Path2D;
  x: number;
  y: number;
  reach: number;
  isDeclined: boolean;
}

/** `ObjectFilter`. A value of 0 sets no limit. */
interface Filter {
  least_diameter: number;
  largest_diameter: number;
  least_roundness: number;
  least_confidence: number;
  exclude_edge: boolean;
}

interface ObjectRow {
  id: number;
  x: number;
  y: number;
  slice: number;
  /** The major axis in pixels, which bounds the outline's distance from the centre. */
  reach: number;
  diameter: number;
  roundness: number;
  onEdge: boolean;
  track?: number | null;
  parent?: number | null;
  confidence: number;
  /** An index into the palette. */
  colour: number;
  /** The measured colour as #rrggbb, its group, and whether a person chose that group. */
  code?: string;
  group?: string;
  named: boolean;
  doubtful: boolean;
  confirmed: boolean;
  /** Whether it lies within the dish and outside the excluded areas. */
  inPlace: boolean;
  inRegion: boolean;
}

/** An object as the editor holds it. `index` is its row in the view's columns. */
interface EditorObject extends ObjectRow {
  index: number;
  path: Path2D;
  isShown: boolean;
}

interface Rim {
  /** The centre's row and column, and a 2 x 2 matrix that takes the unit circle or square to offsets from it. */
  rim: number[];
  isBox?: boolean;
}

/** The fields of `Division` that the page reads. It sends the others back unchanged. */
interface Division {
  kind: "whole" | "sectors" | "grid" | "drawn";
  sectors: number;
  grid: number[];
}

interface Channel {
  number: number | "dab";
  name: string;
  threshold: number | null;
  /** Whether positive objects are darker than the threshold. */
  isDark: boolean;
  /** The positive share in the tables, and how many objects it is a share of. */
  share: number | null;
  of: number;
  /** Each object's mean intensity. */
  values: (number | null)[];
}

/** `Change`, which describes and validates the other fields. */
interface Change {
  action: string;
  /** An image's key, or empty for all images. */
  image?: string;
  [field: string]: unknown;
}

/** What the editor tells the panel beside it. */
interface EditorState {
  image: ImageSummary;
  /** Ahead of the server's count while a slider moves or a change is on its way. */
  count: number | null;
  doubtful: number;
  isAsking: boolean;
  edits?: number;
}
