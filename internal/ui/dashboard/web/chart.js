import { param } from "./address.js";
import { duration, number } from "./format.js";
import uPlot from "./lib/uplot.min.js";
import { Choices, useWidth } from "./parts.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "./view.js";

export const PALETTE = ["blue", "orange", "green", "violet", "red", "teal", "gold", "pink"];

/** Returns a colour of the style sheet's, for a canvas. */
export function colour(name) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${name})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

/** Returns a number that changes when the colours do. */
export function useTheme() {
  const [theme, setTheme] = useState(0);
  useEffect(() => {
    const changed = () => setTheme((count) => count + 1);
    const system = matchMedia("(prefers-color-scheme: dark)");
    system.addEventListener("change", changed);
    addEventListener("theme", changed);
    return () => {
      system.removeEventListener("change", changed);
      removeEventListener("theme", changed);
    };
  }, []);
  return theme;
}

const WHOLE_STEPS = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12].flatMap((power) =>
  [1, 2, 5].map((each) => each * 10 ** power),
);
const TIME_STEPS = [
  0.01, 0.05, 0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 432000, 864000,
  8640000,
];

const extent = (values) =>
  values.reduce(([a, b], y) => (y == null ? [a, b] : [Math.min(a, y), Math.max(b, y)]), [Infinity, -Infinity]);

function brief(value) {
  const size = Math.abs(value);
  return size < 1e4 || size >= 1e9
    ? number(value, 12)
    : size < 1e6
      ? `${number(value / 1e3, 9)}k`
      : `${number(value / 1e6, 9)}M`;
}

/**
 * Returns the largest magnitude to draw, if some runs are outliers that would flatten the others. A minority counts as
 * outliers when it is ten times as large, and a majority at a thousand times. The wanted values are always drawn.
 */
export function boundOf(runs, wanted = []) {
  const reachOf = (values) => values.reduce((most, value) => Math.max(most, Math.abs(value ?? 0)), 0);
  const [reaches, least] = [runs.map(reachOf).sort((a, b) => a - b), reachOf(wanted)];
  // Runs that go to zero are no measure for the rest, so at least half of the runs stay, unless there are few.
  const fewest = runs.length > 8 ? runs.length / 2 : 1;
  return reaches.find(
    (reach, i) =>
      reach > 0 &&
      reach >= least &&
      i + 1 >= fewest &&
      reaches[i + 1] > reach * (2 * (i + 1) > runs.length ? 10 : 1000),
  );
}

export const Fit = () => html`
  <${Choices} name="fit" label="Fit"
    options=${[
      ["", "Without outliers"],
      ["all", "All values"],
    ]} />`;

/**
 * Returns how values go to and from the plot's own linear axis, which cannot reach very large or small ones.
 * A chart is logarithmic only if that hides no negative value, and some value is positive.
 */
function scaleOf(values, log) {
  const [least, most] = extent(values);
  if (log && least >= 0 && most > 0)
    return {
      log,
      to: (y) => (y > 0 ? Math.log10(y) : null),
      from: (at) => Number((10 ** at).toPrecision(most / least < 1.5 ? 5 : 2)),
      note: least === 0 && "zeros are left out",
    };
  const power = Math.round(Math.log10(Math.max(-least, most, 0) || 1));
  const unit = Math.abs(power) > 6 ? Number(`1e${Math.max(power, -300)}`) : 1;
  return {
    unit,
    to: (y) => (y == null ? null : y / unit),
    from: (at) => at * unit,
    note: log && "linear, since not all values are positive",
  };
}

/** Returns the scale of a chart's values. With a bound, values beyond it run off the chart's edge. */
function fitted({ lines, log, bound }) {
  const all = lines.flatMap((line) => line.ys);
  const within = bound && param("fit") !== "all" ? all.filter((y) => Math.abs(y) <= bound) : all;
  const scale = scaleOf(within, log);
  if (within.length === all.length) return scale;
  const furthest = extent(all).reduce((a, b) => (-a > b ? a : b));
  const far = 1e4 * bound; // a canvas drops a line that goes too far out
  return {
    ...scale,
    range: extent(within.map(scale.to)),
    to: (y) => scale.to(y && Math.max(-far, Math.min(y, far))),
    note: [scale.note, `outliers go to ${number(furthest, 3)}`].filter(Boolean).join("; "),
  };
}

const elapsed = (seconds) => (seconds < 60 ? `${number(seconds, 3)} s` : duration(seconds).replace(/ 0 \w+$/, ""));

function options({ lines, x, y, height, fromZero }, width, latest, setTip) {
  const axis = {
    stroke: colour("faint"),
    font: "11px system-ui, sans-serif",
    labelFont: "11px system-ui, sans-serif",
    labelSize: 16,
    ticks: { show: false },
    grid: { stroke: colour("grid"), width: 1 },
  };
  const steps = { whole: { incrs: WHOLE_STEPS }, time: { incrs: TIME_STEPS } }[x.kind];
  const xText = x.kind === "time" ? elapsed : brief;
  const padded = (u, least, most) =>
    least == null
      ? [0, 1]
      : least === most
        ? [least - 1, most + 1]
        : x.kind
          ? [least, most]
          : uPlot.rangeNum(least, most, 0.05, false);
  const upright = (u, ...seen) => {
    const { range, log } = latest.current.scale;
    const [least, most] = range ? seen.map((at) => Math.max(range[0], Math.min(at, range[1]))) : seen;
    return !least && !most
      ? [0, 1]
      : uPlot.rangeNum(fromZero ? 0 : least, most, 0.08, fromZero || (least === 0 && !log));
  };
  return {
    width,
    height,
    legend: { show: false },
    padding: [12, 16, 0, 0],
    scales: { x: { time: false, range: padded }, y: { range: upright } },
    axes: [
      {
        ...axis,
        ...steps,
        label: x.label,
        size: 26,
        space: 70,
        grid: { show: false },
        values: (u, ticks) => ticks.map(xText),
      },
      {
        ...axis,
        label: y,
        space: 28,
        values: (u, ticks) => ticks.map((tick) => brief(latest.current.scale.from(tick))),
        size: (u, labels) => 20 + 7 * Math.max(3, ...(labels ?? []).map((label) => label.length)),
      },
    ],
    cursor: { y: false, points: { show: false } },
    series: [
      {},
      ...lines.map((line) => ({
        stroke: colour(line.colour),
        width: line.width ?? 1.5,
        paths:
          line.dots && !line.stepped
            ? () => null
            : line.stepped
              ? uPlot.paths.stepped({ align: line.stepped })
              : undefined,
        points: {
          show: Boolean(line.dots) || line.xs.length === 1,
          size: line.dots ?? 6,
          fill: colour(line.colour),
          width: 0,
          space: 0,
        },
      })),
    ],
    hooks: {
      draw: [(u) => drawMarks(u, latest.current.marks ?? [])],
      setCursor: [(u) => setTip(nearest(u, latest.current))],
    },
  };
}

function drawMarks(u, marks) {
  const { ctx, bbox } = u;
  ctx.save();
  ctx.strokeStyle = ctx.fillStyle = colour("red");
  ctx.lineWidth = uPlot.pxRatio;
  ctx.setLineDash([4 * uPlot.pxRatio, 4 * uPlot.pxRatio]);
  ctx.font = `${10 * uPlot.pxRatio}px system-ui, sans-serif`;
  ctx.textAlign = "center";
  ctx.textBaseline = "bottom";
  let labelled = -Infinity;
  for (const at of marks.map((mark) => Math.round(u.valToPos(mark, "x", true))).sort((a, b) => a - b)) {
    if (at < bbox.left || at > bbox.left + bbox.width) continue;
    ctx.beginPath();
    ctx.moveTo(at, bbox.top);
    ctx.lineTo(at, bbox.top + bbox.height);
    ctx.stroke();
    if (at - labelled > 44 * uPlot.pxRatio) ctx.fillText("restart", (labelled = at), bbox.top);
  }
  ctx.restore();
}

/** Returns the point closest to the pointer. */
function nearest(u, { lines, scale }) {
  const { left, top } = u.cursor;
  let found = null;
  if (left >= 0) {
    for (const line of lines.filter((line) => !line.silent)) {
      line.xs.forEach((x, i) => {
        const [across, down] = [u.valToPos(x, "x"), u.valToPos(scale.to(line.ys[i]), "y")];
        const distance = Math.hypot((across - left) * (line.dots ? 1 : 3), down - top);
        if (
          scale.to(line.ys[i]) != null &&
          across >= 0 &&
          across <= u.over.clientWidth &&
          down >= 0 &&
          down <= u.over.clientHeight &&
          distance < (found?.distance ?? Infinity)
        ) {
          found = { distance, line, i, left: across + u.over.offsetLeft, top: down + u.over.offsetTop };
        }
      });
    }
  }
  return found;
}

/** Lines share one sorted axis, on which a line has only its last value for each x. */
function aligned(lines, scale) {
  const xs = [...new Set(lines.flatMap((line) => line.xs))].sort((a, b) => a - b);
  const places = new Map(xs.map((x, place) => [x, place]));
  return [
    xs,
    ...lines.map((line) => {
      const ys = new Array(xs.length).fill(undefined);
      line.xs.forEach((x, i) => (ys[places.get(x)] = scale.to(line.ys[i])));
      return ys;
    }),
  ];
}

/**
 * Draws lines of {label, colour, xs, ys}, with perhaps ids for onPick, dots of a size, or stepped.
 * x is {label, kind}, where the kind is "whole" or "time". Marks are restarts, and bound is from boundOf. A drag zooms.
 */
export function Chart(props) {
  const { title, lines, x, y, onPick, height = 200 } = props;
  const [box, width] = useWidth();
  const [tip, setTip] = useState(null);
  const [plot, latest, theme] = [useRef(), useRef(), useTheme()];
  const scale = fitted(props);
  latest.current = { ...props, scale };
  const shape = JSON.stringify([
    width,
    theme,
    x,
    y,
    scale.log,
    scale.unit,
    lines.map((line) => [line.colour, line.width, line.xs.length === 1]),
  ]);
  useLayoutEffect(() => {
    if (!width) return;
    plot.current = new uPlot(options({ ...props, height }, width, latest, setTip), aligned(lines, scale), box.current);
    return () => plot.current.destroy();
  }, [shape]);
  useLayoutEffect(() => {
    const u = plot.current;
    if (!u) return;
    const [{ min, max }, [xs]] = [u.scales.x, u.data];
    const zoomed = min != null && (min > xs[0] || max < xs.at(-1));
    u.setData(aligned(lines, scale), !zoomed);
    if (zoomed) u.redraw();
  }, [lines]);
  const xText = (value) => (x.kind === "time" ? duration(value) : `${x.label} ${number(value, 6)}`);
  const id = tip?.line.ids?.[tip.i] ?? tip?.line.id;
  const pick = onPick && id != null && tip.distance < 30 ? () => onPick(id) : undefined;
  return html`
    <div class="chart ${pick ? "pickable" : ""}" role="img" aria-label=${title} style=${{ minHeight: `${height}px` }}
      onClick=${pick}>
      <div ref=${box} />
      ${scale.note && html`<small>${scale.note}</small>`}
      ${tip && html`
        <span class="spot"
          style=${{ left: `${tip.left}px`, top: `${tip.top}px`, color: `var(--${tip.line.colour})` }} />
        <div class="tip ${tip.left > width / 2 ? "leftward" : ""}"
          style=${{ left: `${tip.left}px`, top: `${tip.top}px` }}>
          <b>${number(tip.line.ys[tip.i], 6)}</b> at ${xText(tip.line.xs[tip.i])}
          <div>${tip.line.ids ? `trial ${id}` : tip.line.label}</div>
        </div>`}
    </div>`;
}
