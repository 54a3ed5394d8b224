// Parallel coordinates: a line for each trial, through an axis for each parameter and score.
import { amend, param } from "./address.js";
import { count, number } from "./format.js";
import { Section, Select, useWidth } from "./parts.js";
import { html, useMemo, useState } from "./view.js";

const [HEIGHT, TOP, BOTTOM, SIDE, LEAST_GAP, MOST_TICKS] = [300, 34, 26, 64, 96, 12];

/** Returns an axis, whose place() is from 0 to 1. A trial that lacks the parameter passes below it. */
function axisOf(name, values) {
  const present = values.filter(Boolean);
  if (present.some((value) => value.number == null)) {
    const texts = [...new Set(present.map((value) => value.value))].sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
    const places = new Map(texts.map((text, i) => [text, texts.length > 1 ? i / (texts.length - 1) : 0.5]));
    const ticks = [...places].filter((_, i) => i % Math.ceil(texts.length / MOST_TICKS) === 0);
    return { name, places: values.map((value) => value && places.get(value.value)), ticks };
  }
  const numbers = present.map((value) => value.number).sort((a, b) => a - b);
  const [least, most] = [numbers[0], numbers.at(-1)];
  const log = least > 0 && most / least >= 50 && numbers[numbers.length >> 1] < most / 4;
  const [to, from] = log ? [Math.log, Math.exp] : [Number, Number];
  const place = (value) => (most > least ? (to(value) - to(least)) / (to(most) - to(least)) : 0.5);
  const distinct = [...new Set(numbers)];
  const even = [0, 0.25, 0.5, 0.75, 1].map((share) => from(to(least) + share * (to(most) - to(least))));
  const ticks = distinct.length <= 6 ? distinct : numbers.every(Number.isInteger) ? even.map(Math.round) : even;
  return { name, places: values.map((value) => value && place(value.number)), ticks: ticks.map((tick) => [number(tick, 3), place(tick)]) };
}

const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

export function Parallel({ search, open }) {
  const [box, room] = useWidth();
  const [ranges, setRanges] = useState({});
  const { trials, axes } = useMemo(() => {
    const sign = search.modes[0] === "max" ? 1 : -1;
    const trials = search.sample.toSorted((a, b) => sign * (a.scores[0] - b.scores[0]) || b.id - a.id); // the best are drawn last
    const names = [...new Set(trials.flatMap((trial) => trial.params.map((p) => p.name)))];
    return { trials, axes: [
      ...names.map((name) => axisOf(name, trials.map((trial) => trial.params.find((p) => p.name === name)))),
      ...search.metrics.map((metric, i) => axisOf(metric, trials.map((trial) => ({ number: trial.scores[i] })))),
    ] };
  }, [search]);
  const width = Math.max(room, 2 * SIDE + LEAST_GAP * (axes.length - 1));
  const gap = (width - 2 * SIDE) / Math.max(axes.length - 1, 1);
  const across = (axis) => SIDE + axis * gap;
  const down = (place) => (place == null ? HEIGHT - 6 : HEIGHT - BOTTOM - place * (HEIGHT - TOP - BOTTOM));
  const first = trials.length - (Number(param("top")) || trials.length);
  const kept = trials.map((_, i) => i >= first && Object.entries(ranges).every(([axis, [a, b]]) => {
    const y = down(axes[axis]?.places[i]);
    return y >= Math.min(a, b) && y <= Math.max(a, b);
  }));
  const brush = (axis) => {
    const at = (event) => event.clientY - event.target.ownerSVGElement.getBoundingClientRect().top;
    return {
      onPointerDown: (event) => {
        event.target.setPointerCapture(event.pointerId);
        setRanges({ ...ranges, [axis]: [at(event), at(event)] });
      },
      onPointerMove: (event) => event.buttons && ranges[axis] && setRanges({ ...ranges, [axis]: [ranges[axis][0], at(event)] }),
      onPointerUp: () => setRanges(Object.fromEntries(Object.entries(ranges).filter(([, [a, b]]) => Math.abs(a - b) > 3))),
    };
  };
  const line = (trial, i) => {
    const merit = (i + 1) / trials.length;
    const style = kept[i] ? { stroke: `color-mix(in oklab, var(--orange) ${Math.round(100 * merit ** 4)}%, var(--blue))`, opacity: Math.min(1, 8 / Math.sqrt(trials.length)) * (0.3 + 0.7 * merit ** 4) } : {};
    return html`
      <polyline key=${trial.id} class=${kept[i] ? "kept" : ""} style=${style} onClick=${() => open(trial.id)} points=${axes.map((axis, n) => `${across(n)},${down(axis.places[i]).toFixed(1)}`).join(" ")}>
        <title>Trial ${trial.id}: ${number(trial.scores[0], 6)}</title>
      </polyline>`;
  };
  const shown = count(kept.filter(Boolean).length, "trial");
  const aside = html`
    <span class="note">${shown}, the better in orange. Drag along an axis to narrow them.</span>
    ${Object.keys(ranges).length > 0 && html`<button onClick=${() => setRanges({})}>Clear</button>`}
    <${Select} label="Trials shown" value=${param("top")} onPick=${(top) => amend({ top })} options=${[["", "All"], ...[5, 20, 100].filter((n) => n < trials.length).map((n) => [n, `Best ${n}`])]} />`;
  return html`
    <${Section} title="Parameters" aside=${aside}>
      <div class="drawing" ref=${box}>${room > 0 && html`
        <svg class="parallel" width=${width} height=${HEIGHT} role="img" aria-label=${`Parallel coordinates of ${shown}`}>
          <g>${trials.map(line)}</g>
          ${axes.map((axis, n) => html`
            <g transform="translate(${across(n)} 0)">
              <line y1=${TOP} y2=${HEIGHT - BOTTOM} />
              <text class="axis" y="16">${clipped(axis.name, Math.min(gap, 2 * SIDE) / 7.5)}<title>${axis.name}</title></text>
              ${axis.ticks.map(([text, place]) => html`<text x="-6" y=${down(place) + 4}>${clipped(text, 10)}</text>`)}
              ${ranges[n] && html`<rect class="range" x="-7" width="14" rx="3" y=${Math.min(...ranges[n])} height=${Math.abs(ranges[n][1] - ranges[n][0])} />`}
              <rect class="brush" x="-14" width="28" y=${TOP - 10} height=${HEIGHT - TOP + 10} ...${brush(n)} />
            </g>`)}
        </svg>`}
      </div>
    <//>`;
}
