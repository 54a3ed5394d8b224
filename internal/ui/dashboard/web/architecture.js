// Draws a network from the top down. Each layer is one row below its last input. An edge that skips rows reserves a
// lane through them.
import { count } from "./format.js";
import { html, useLayoutEffect, useMemo, useRef } from "./view.js";

const [ROW, BOX, GAP, LETTER, MARGIN, LONGEST] = [46, 28, 14, 7.3, 14, 38];

function textOf({ kind, name, text }) {
  if (kind === "input" || kind === "output") return kind === "input" ? `input ${name}` : kind;
  const brief = text
    .replace(/^(torch\.nn\.functional|torch|nn|operator)\./, "")
    .replace(/\b(in|out)_(channels|features)=|\bkernel_size=|\bnum_features=/g, "")
    .replace(/, (bias|inplace|count_include_pad|affine|track_running_stats)=\w+/g, "");
  return brief.length > LONGEST ? `${brief.slice(0, LONGEST - 1)}…` : brief;
}

function layOut(layers) {
  const [rows, named, edges] = [[], new Map(), []];
  const put = (node) => ((rows[node.row] ??= []).push(node), node);
  for (const layer of layers) {
    const inputs = [...new Set(layer.inputs)].map((name) => named.get(name)).filter(Boolean);
    const row = Math.max(-1, ...inputs.map((input) => input.row)) + 1;
    const text = textOf(layer);
    // The users of one layer share its lane.
    const routes = inputs.map((input) => {
      while (input.lane.at(-1).row < row - 1)
        input.lane.push(put({ row: input.lane.at(-1).row + 1, width: 4, above: [input.lane.at(-1)] }));
      return input.lane.slice(0, row - input.row);
    });
    const above = routes.map((route) => route.at(-1));
    const node = put({ row, layer, text, width: text.length * LETTER + 22, above });
    node.lane = [node];
    named.set(layer.name, node);
    edges.push(...routes.map((route) => [...route, node]));
  }
  for (const row of rows) {
    for (const node of row)
      node.wanted = node.above.reduce((sum, above) => sum + above.x, 0) / (node.above.length || 1);
    row.sort((a, b) => a.wanted - b.wanted);
    let edge = -Infinity;
    for (const node of row) {
      node.x = Math.max(node.wanted, edge + GAP + node.width / 2);
      edge = node.x + node.width / 2;
    }
    const drift = (row[0].x - row[0].width / 2 + edge) / 2;
    for (const node of row) node.x -= drift;
  }
  const bound = (side) =>
    side * rows.flat().reduce((most, node) => Math.max(most, side * node.x + node.width / 2), -Infinity) +
    side * MARGIN;
  return {
    nodes: [...named.values()],
    edges,
    left: bound(-1),
    width: bound(1) - bound(-1),
    height: (rows.length - 1) * ROW + BOX + 2 * MARGIN,
  };
}

const top = (node) => MARGIN + node.row * ROW;

const pathOf = (route) =>
  route
    .slice(1)
    .map((to, i) => {
      const [from, start, end] = [route[i], top(route[i]) + BOX, top(to)];
      return `${i ? "L" : "M"}${from.x},${start} C${from.x},${end - 4} ${to.x},${start + 4} ${to.x},${end}`;
    })
    .join(" ");

export function Architecture({ layers }) {
  const { nodes, edges, left, width, height } = useMemo(() => layOut(layers), [layers]);
  const box = useRef();
  useLayoutEffect(() => {
    box.current.scrollLeft = (box.current.scrollWidth - box.current.clientWidth) / 2;
  }, []);
  return html`
    <div class="drawing tall" tabindex="0" role="group" aria-label="Drawing" ref=${box}>
      <svg class="network" style=${{ width: `clamp(${0.7 * width}px, 100%, ${width}px)` }}
        viewBox="${left} 0 ${width} ${height}" role="img" aria-label=${`A network of ${count(layers.length, "node")}`}>
        ${edges.map((route) => html`<path d=${pathOf(route)} />`)}
        ${nodes.map(
          (node) => html`
            <g class="${node.layer.kind} ${node.layer.choice ? "choice" : ""} ${node.layer.frozen ? "frozen" : ""}"
              transform="translate(${node.x} ${top(node)})">
              <title>
                ${node.layer.name} = ${node.layer.text}
                ${node.layer.choice && `, chosen by ${node.layer.choice}`}
                ${node.layer.frozen && ", frozen"}
              </title>
              <rect x=${-node.width / 2} width=${node.width} height=${BOX}
                rx=${node.layer.kind === "module" ? 6 : BOX / 2} />
              <text y=${BOX / 2 + 4}>${node.text}</text>
            </g>`,
        )}
      </svg>
    </div>`;
}
