// Preact and htm, for every part of the page. Values in a template are always text, never markup.
import htm from "./lib/htm.min.js";
import { h } from "./lib/preact.min.js";

export { render } from "./lib/preact.min.js";
export { useEffect, useErrorBoundary, useLayoutEffect, useMemo, useRef, useState } from "./lib/hooks.min.js";
export const html = htm.bind(h);
