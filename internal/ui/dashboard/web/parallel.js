// Parallel coordinates: a line for each trial, through an axis for each parameter and score.
import { amend, param } from "./address.js";
import { count, number } from "./format.js";
import { Section, Select, useWidth } from "./parts.js";
import { meritOf } from "./searches.js";
import { html, useMemo, useState } from "./view.js";

const [HEIGHT, TOP, BOTTOM, SIDE, LEAST_GAP, MOST_TICKS] = [300, 34, 26, 64, 96, 12];

// A trial that lacks a parameter passes below its axis.
const ABSENT = -0.08;

/**
 * Returns an axis, whose places run from 0 to 1. boundsOf() turns two places into values, and placesOf() does the
 * reverse. The address stores a range as values, because places move as trials are added.
 */
function axisOf(key, name, values) {
  const present = values.filter(Boolean);
  if (present.some((value) => value.number == null)) {
    const texts = [...new Set(present.map((value) => value.value))].sort((a, b) =>
      a.localeCompare(b, "en", { numeric: true }),
    );
    const places = new Map(texts.map((text, i) => [text, texts.length > 1 ? i / (texts.length - 1) : 0.5]));
    const ticks = [...places].filter((_, i) => i % Math.ceil(texts.length / MOST_TICKS) === 0);
    const marks = [[null, ABSENT], ...places];
    const boundsOf = (low, high) => {
      const within = marks.filter(([, place]) => place >= low && place <= high);
      return within.length ? [within[0][0], within.at(-1)[0]] : null;
    };
    const placesOf = (bounds) => bounds.map((text, end) => new Map(marks).get(text) + (end ? 0.02 : -0.02));
    return {
      key,
      name,
      places: values.map((value) => (value ? places.get(value.value) : ABSENT)),
      ticks,
      boundsOf,
      placesOf,
    };
  }
  const numbers = present.map((value) => value.number).sort((a, b) => a - b);
  const [least, most] = [numbers[0], numbers.at(-1)];
  const log = least > 0 && most / least >= 50 && numbers[numbers.length >> 1] < most / 4;
  const [to, from] = log ? [Math.log, Math.exp] : [Number, Number];
  const [origin, length] = most > least ? [to(least), to(most) - to(least)] : [to(least) - 0.5, 1];
  const place = (value) => (to(value) - origin) / length;
  const digits = Math.min(4 + Math.max(Math.round(Math.log10(Math.abs(origin) / length)), 0), 17);
  const boundsOf = (...places) => places.map((at) => Number(from(origin + at * length).toPrecision(digits)));
  const distinct = [...new Set(numbers)];
  const even = [0, 0.25, 0.5, 0.75, 1].map((share) => from(to(least) + share * (to(most) - to(least))));
  const ticks = distinct.length <= 6 ? distinct : numbers.every(Number.isInteger) ? even.map(Math.round) : even;
  return {
    key,
    name,
    places: values.map((value) => (value ? place(value.number) : ABSENT)),
    ticks: ticks.map((tick) => [number(tick, 3), place(tick)]),
    boundsOf,
    placesOf: (bounds) => bounds.map(place),
  };
}

/** Returns the two places that the address gives an axis. An edited address may give none that make sense. */
function rangeOf(axis) {
  try {
    const places = axis.placesOf(JSON.parse(param(axis.key)));
    return places.length === 2 && places.every(Number.isFinite) ? places : null;
  } catch {
    return null;
  }
}

const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

export function Parallel({ search, open }) {
  const [box, room] = useWidth();
  const [drag, setDrag] = useState();
  const { trials, axes } = useMemo(() => {
    const trials = search.sample.toSorted((a, b) => b.rank - a.rank || b.id - a.id); // the best are drawn last
    const names = [...new Set(trials.flatMap((trial) => trial.params.map((p) => p.name)))];
    return {
      trials,
      axes: [
        ...names.map((name) =>
          axisOf(
            `param:${name}`,
            name,
            trials.map((trial) => trial.params.find((p) => p.name === name)),
          ),
        ),
        ...search.metrics.map((metric, i) =>
          axisOf(
            `score:${i}`,
            metric,
            trials.map((trial) => ({ number: meritOf(trial)[i] })),
          ),
        ),
      ],
    };
  }, [search]);
  const width = Math.max(room, 2 * SIDE + LEAST_GAP * (axes.length - 1));
  const gap = (width - 2 * SIDE) / Math.max(axes.length - 1, 1);
  const across = (axis) => SIDE + axis * gap;
  const down = (place) => HEIGHT - BOTTOM - place * (HEIGHT - TOP - BOTTOM);
  const first = trials.length - (Number(param("top")) || trials.length);
  const ranges = axes.map((axis) =>
    (drag?.key === axis.key ? [drag.from, drag.to] : rangeOf(axis))?.toSorted((a, b) => a - b),
  );
  const kept = trials.map(
    (_, i) =>
      i >= first &&
      axes.every(({ places }, n) => !ranges[n] || (places[i] >= ranges[n][0] && places[i] <= ranges[n][1])),
  );
  const brush = ({ key, boundsOf }) => {
    const at = (event) =>
      (down(0) - event.clientY + event.target.ownerSVGElement.getBoundingClientRect().top) / (down(0) - down(1));
    return {
      onPointerDown: (event) => {
        event.target.setPointerCapture(event.pointerId);
        setDrag({ key, from: at(event), to: at(event) });
      },
      onPointerMove: (event) => drag?.key === key && setDrag({ ...drag, to: at(event) }),
      onPointerUp: (event) => {
        if (drag?.key !== key) return;
        const [low, high] = [drag.from, at(event)].sort((a, b) => a - b);
        const bounds = high - low > 0.012 && boundsOf(low, high); // a click clears it
        amend({ [key]: bounds && JSON.stringify(bounds) });
        setDrag();
      },
      onPointerCancel: () => setDrag(),
    };
  };
  const line = (trial, i) => {
    const merit = (i + 1) / trials.length;
    const style = kept[i]
      ? {
          stroke: `color-mix(in oklab, var(--orange) ${Math.round(100 * merit ** 4)}%, var(--blue))`,
          opacity: Math.min(1, 8 / Math.sqrt(trials.length)) * (0.3 + 0.7 * merit ** 4),
        }
      : {};
    return html`
      <polyline key=${trial.id} class=${kept[i] ? "kept" : ""} style=${style} onClick=${() => open(trial.id)}
        points=${axes.map((axis, n) => `${across(n)},${down(axis.places[i]).toFixed(1)}`).join(" ")}>
        <title>Trial ${trial.id}: ${number(meritOf(trial)[0], 6)}</title>
      </polyline>`;
  };
  const shown = count(kept.filter(Boolean).length, "trial");
  const aside = html`
    <span class="note">${shown}, the better in orange. Drag along an axis to narrow them.</span>
    ${ranges.some(Boolean) && html`
      <button onClick=${() => amend(Object.fromEntries(axes.map((axis) => [axis.key, ""])))}>Clear</button>`}
    <${Select} label="Trials shown" value=${param("top")} onPick=${(top) => amend({ top })}
      options=${[["", "All"], ...[5, 20, 100].filter((n) => n < trials.length).map((n) => [n, `Best ${n}`])]} />`;
  return html`
    <${Section} title="Parameters" aside=${aside}>
      <div class="drawing" ref=${box}>
        ${room > 0 && html`
          <svg class="parallel" width=${width} height=${HEIGHT} role="img"
            aria-label=${`Parallel coordinates of ${shown}`}>
            <g>${trials.map(line)}</g>
            ${axes.map(
              (axis, n) => html`
                <g transform="translate(${across(n)} 0)">
                  <line y1=${TOP} y2=${HEIGHT - BOTTOM} />
                  <text class="axis" y="16">
                    ${clipped(axis.name, Math.min(gap, 2 * SIDE) / 7.5)}
                    <title>${axis.name}</title>
                  </text>
                  ${axis.ticks.map(
                    ([text, place]) => html`<text x="-6" y=${down(place) + 4}>${clipped(text, 10)}</text>`,
                  )}
                  ${ranges[n] && html`
                    <rect class="range" x="-7" width="14" rx="3" y=${down(ranges[n][1])}
                      height=${down(ranges[n][0]) - down(ranges[n][1])} />`}
                  <rect class="brush" x="-14" width="28" y=${TOP - 10} height=${HEIGHT - TOP + 10} ...${brush(axis)} />
                </g>`,
            )}
          </svg>`}
      </div>
    <//>`;
}
