// The elements of each page, by id. A misspelt id, or a property that its element lacks, fails the type check.

/** In apps/review/static/index.html. */
type ReviewElements = Record<"add-images" | "count-again" | "discard" | "divide-all", HTMLButtonElement> &
  Record<"divide-dishes" | "done" | "drop" | "drop-doubt" | "filter-all" | "fit" | "keep", HTMLButtonElement> &
  Record<"next-doubt" | "redo" | "redo-samples" | "reopen" | "sort" | "sort-all", HTMLButtonElement> &
  Record<"start-learning" | "stop-learning" | "threshold-all" | "threshold-reset" | "undo", HTMLButtonElement> &
  Record<"undo-samples" | "zoom-in" | "zoom-out", HTMLButtonElement> &
  Record<"add-conditions" | "redo-conditions" | "undo-conditions", HTMLButtonElement> &
  Record<"accept" | "decline" | "find-all" | "find-here" | "stop-search", HTMLButtonElement> &
  Record<"examples" | "examples-text" | "offer-counts" | "offer-text" | "offers" | "searching", HTMLElement> &
  Record<"search-progress", HTMLProgressElement> &
  Record<"more-filters", HTMLDetailsElement> &
  Record<"histogram", HTMLCanvasElement> &
  Record<"activity" | "again" | "beside" | "channel-pictures" | "colours" | "count" | "divide-bar", HTMLElement> &
  Record<"done-text" | "doubt-text" | "doubts" | "downloads" | "earlier" | "first-settings", HTMLElement> &
  Record<"flags" | "groups" | "growth" | "hint" | "images" | "later-settings" | "learn" | "learned", HTMLElement> &
  Record<"learning" | "left-out" | "legend" | "list" | "middle" | "models" | "name" | "name-bar", HTMLElement> &
  Record<"open-count" | "panel" | "present-model" | "problems" | "ready" | "regions" | "rows", HTMLElement> &
  Record<"sample-notes" | "samples" | "share" | "side" | "slice-bar" | "stage" | "start" | "steps", HTMLElement> &
  Record<"tabs" | "things" | "thresholding" | "tools" | "total" | "under" | "verdict" | "where", HTMLElement> &
  Record<"condition-notes" | "conditions" | "measures" | "plots" | "tracking" | "whole-plate", HTMLElement> &
  Record<"with-conditions", HTMLElement> &
  Record<"filters" | "positive" | "similar", HTMLFieldSetElement> &
  Record<"rule-form" | "settings", HTMLFormElement> &
  Record<"colour" | "confidence" | "fewest" | "files" | "grid-columns" | "grid-rows", HTMLInputElement> &
  Record<"minutes" | "most" | "only-open" | "outlines" | "search" | "sectors" | "size", HTMLInputElement> &
  Record<"edge" | "largest" | "likeness" | "roundness" | "track", HTMLInputElement> &
  Record<"slice" | "threshold" | "threshold-slider" | "too-numerous", HTMLInputElement> &
  Record<"confidence-text" | "largest-text" | "roundness-text" | "size-text" | "slice-text", HTMLOutputElement> &
  Record<"channel" | "control" | "dish" | "division" | "folders" | "kind" | "order", HTMLSelectElement> &
  Record<"negative-control" | "other-model" | "rule", HTMLSelectElement> &
  Record<"means" | "plates" | "results", HTMLTableElement>;

/** In apps/reports/templates/page.html. */
type ReportElements = Record<"close" | "next" | "previous", HTMLButtonElement> &
  Record<"viewer", HTMLDialogElement> &
  Record<"method" | "pointed" | "stage" | "summary" | "viewer-title" | "zoom", HTMLElement> &
  Record<"only-flagged" | "search" | "show-outlines", HTMLInputElement>;

type TagMap = HTMLElementTagNameMap & Pick<SVGElementTagNameMap, "polyline" | "circle">;
