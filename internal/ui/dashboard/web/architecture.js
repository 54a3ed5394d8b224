// Draws a network from the top down. Each layer is a row below its last input, and an edge that skips rows keeps a lane through them.
import { count } from "./format.js";
import { html, useLayoutEffect, useMemo, useRef } from "./view.js";

const [ROW, BOX, GAP, LETTER, MARGIN, LONGEST] = [46, 28, 14, 7.3, 14, 38];

function textOf({ kind, name, text }) {
  if (kind === "input" || kind === "output") return kind === "input" ? `input ${name}` : kind;
  const brief = text.replace(/^(torch\.nn\.functional|torch|nn|operator)\./, "").replace(/\b(in|out)_(channels|features)=|\bkernel_size=|\bnum_features=/g, "").replace(/, (bias|inplace|count_include_pad|affine|track_running_stats)=\w+/g, "");
  return brief.length > LONGEST ? `${brief.slice(0, LONGEST - 1)}…` : brief;
}

function layOut(layers) {
  const [rows, named, edges] = [[], new Map(), []];
  const put = (spot) => ((rows[spot.row] ??= []).push(spot), spot);
  for (const layer of layers) {
    const inputs = [...new Set(layer.inputs)].map((name) => named.get(name)).filter(Boolean);
    const row = Math.max(-1, ...inputs.map((input) => input.row)) + 1;
    const text = textOf(layer);
    // The users of one layer share its lane.
    const ways = inputs.map((input) => {
      while (input.lane.at(-1).row < row - 1) input.lane.push(put({ row: input.lane.at(-1).row + 1, width: 4, above: [input.lane.at(-1)] }));
      return input.lane.slice(0, row - input.row);
    });
    const spot = put({ row, layer, text, width: text.length * LETTER + 22, above: ways.map((way) => way.at(-1)) });
    spot.lane = [spot];
    named.set(layer.name, spot);
    edges.push(...ways.map((way) => [...way, spot]));
  }
  for (const row of rows) {
    for (const spot of row) spot.wanted = spot.above.reduce((sum, above) => sum + above.x, 0) / (spot.above.length || 1);
    row.sort((a, b) => a.wanted - b.wanted);
    let edge = -Infinity;
    for (const spot of row) {
      spot.x = Math.max(spot.wanted, edge + GAP + spot.width / 2);
      edge = spot.x + spot.width / 2;
    }
    const drift = (row[0].x - row[0].width / 2 + edge) / 2;
    for (const spot of row) spot.x -= drift;
  }
  const bound = (side) => side * rows.flat().reduce((most, spot) => Math.max(most, side * spot.x + spot.width / 2), -Infinity) + side * MARGIN;
  return { spots: [...named.values()], edges, left: bound(-1), width: bound(1) - bound(-1), height: (rows.length - 1) * ROW + BOX + 2 * MARGIN };
}

const top = (spot) => MARGIN + spot.row * ROW;

const pathOf = (way) => way.slice(1).map((to, i) => {
  const [from, start, end] = [way[i], top(way[i]) + BOX, top(to)];
  return `${i ? "L" : "M"}${from.x},${start} C${from.x},${end - 4} ${to.x},${start + 4} ${to.x},${end}`;
}).join(" ");

export function Architecture({ layers }) {
  const { spots, edges, left, width, height } = useMemo(() => layOut(layers), [layers]);
  const box = useRef();
  useLayoutEffect(() => {
    box.current.scrollLeft = (box.current.scrollWidth - box.current.clientWidth) / 2;
  }, []);
  return html`
    <div class="drawing tall" tabindex="0" role="group" aria-label="Drawing" ref=${box}>
      <svg class="network" style=${{ width: `clamp(${0.7 * width}px, 100%, ${width}px)` }} viewBox="${left} 0 ${width} ${height}" role="img" aria-label=${`A network of ${count(layers.length, "node")}`}>
        ${edges.map((way) => html`<path d=${pathOf(way)} />`)}
        ${spots.map((spot) => html`
          <g class="${spot.layer.kind} ${spot.layer.choice ? "choice" : ""} ${spot.layer.frozen ? "frozen" : ""}" transform="translate(${spot.x} ${top(spot)})">
            <title>${spot.layer.name} = ${spot.layer.text}${spot.layer.choice && `, chosen by ${spot.layer.choice}`}${spot.layer.frozen && ", frozen"}</title>
            <rect x=${-spot.width / 2} width=${spot.width} height=${BOX} rx=${spot.layer.kind === "module" ? 6 : BOX / 2} />
            <text y=${BOX / 2 + 4}>${spot.text}</text>
          </g>`)}
      </svg>
    </div>`;
}
