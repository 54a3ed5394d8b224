import { amend, go, href, hrefOfHandle, param } from "./address.js";
import { api, token, useData } from "./api.js";
import { boundOf, Chart, Fit } from "./chart.js";
import { count, duration, number, when, whole } from "./format.js";
import { Parallel } from "./parallel.js";
import {
  Action,
  Choices,
  Empty,
  Facts,
  offset,
  Pager,
  Pairs,
  Problem,
  Section,
  Select,
  State,
  Table,
  useTitle,
  Waiting,
} from "./parts.js";
import { Budget, headline, meanOf, meritOf, OUTDATED } from "./searches.js";
import { html } from "./view.js";

const STATES = ["running", "queued", "trained", "stopped", "failed", "invalid"];
const TRIALS_SHOWN = 25;

export const StopTrial = ({ name, trial }) =>
  ["running", "queued"].includes(trial.state) &&
  html`
    <${Action} danger label="Stop" question=${`Stop trial ${trial.id}?`} detail="The search goes on without it."
      path=${api(["searches", name, "trials", trial.id, "stop"])} />`;

function Results({ search, open }) {
  const { sample, records, curves, front, metrics, best } = search;
  const total = Object.values(search.counts).reduce((sum, each) => sum + each, 0);
  const dots = (trials, across, up, colour, size) => ({
    colour,
    dots: size,
    ids: trials.map((t) => t.id),
    xs: trials.map(across),
    ys: trials.map(up),
  });
  const last = records.at(-1)?.id < total - 1 ? [{ id: total - 1, score: records.at(-1).score }] : [];
  const [a, b] = [
    ["a", 0],
    ["b", 1],
  ].map(([name, usual]) => (metrics[param(name)] ? Number(param(name)) : usual));
  const objective = (name, value) => html`
    <${Select} label=${`Objective ${name}`} value=${value} options=${metrics.map((metric, i) => [i, metric])}
      onPick=${(i) => amend({ [name]: i })} />`;
  const toneOf = (curve) =>
    curve.id === best?.id
      ? "orange"
      : curve.state === "running"
        ? "green"
        : curve.state === "trained"
          ? "pale"
          : "ghost";
  const trained = search.counts.trained ?? 0;
  const bounds = {
    scores: boundOf(
      sample.map((t) => [t.scores[0]]),
      [best?.scores[0]],
    ),
    curves: boundOf(
      curves.map((curve) => curve.values),
      curves.find((curve) => curve.id === best?.id)?.values,
    ),
  };
  const aside = html`
    ${(bounds.scores || bounds.curves) && html`<${Fit} />`}
    <${Choices} name="y" label="Scale"
      options=${[
        ["", "Linear"],
        ["log", "Log"],
      ]} />`;
  return html`
    <${Section} title="Results" aside=${aside}>
      <div class="charts">
        ${sample.length > 0 && html`
          <figure>
            <figcaption>
              <span>Best so far</span>
              <span class="note">
                ${sample.length < trained && `${whole(sample.length)} of ${whole(trained)} trials`}
              </span>
            </figcaption>
            <${Chart} title="Scores, and the best so far" x=${{ label: "trial", kind: "whole" }} y=${metrics[0]}
              height=${240} log=${param("y") === "log"} bound=${bounds.scores} onPick=${open}
              lines=${[
                dots(
                  sample,
                  (t) => t.id,
                  (t) => t.scores[0],
                  "pale",
                  5,
                ),
                {
                  colour: "orange",
                  width: 2,
                  stepped: 1,
                  silent: true,
                  xs: [...records, ...last].map((r) => r.id),
                  ys: [...records, ...last].map((r) => r.score),
                },
              ]} />
          </figure>`}
        ${curves.length > 0 && html`
          <figure>
            <figcaption>
              <span>Learning curves</span>
              <span class="note">
                ${count(curves.length, "trial")}
                ${[
                  ["orange", "best"],
                  ["green", "running"],
                  ["ghost", "stopped"],
                ].map(
                  ([tone, name]) =>
                    curves.some((curve) => toneOf(curve) === tone) &&
                    html` <span class="swatch" style=${{ background: `var(--${tone})` }} /> ${name}`,
                )}
              </span>
            </figcaption>
            <${Chart} title="Learning curves" x=${{ label: "report", kind: "whole" }} y=${metrics[0]} height=${240}
              log=${param("y") === "log"} bound=${bounds.curves} onPick=${open}
              lines=${curves
                .toSorted((p, q) => (p.id === best?.id) - (q.id === best?.id))
                .map((curve) => ({
                  id: curve.id,
                  label: `trial ${curve.id}, ${curve.state}`,
                  colour: toneOf(curve),
                  width: curve.id === best?.id ? 2.5 : 1.25,
                  xs: curve.steps,
                  ys: curve.values,
                }))} />
          </figure>`}
        ${front.length > 0 && html`
          <figure>
            <figcaption>
              <span>Pareto front</span>
              ${metrics.length > 2
                ? html`<span>${objective("a", a)} ${objective("b", b)}</span>`
                : html`<span class="note">${count(search.front_size, "trial")} that no other beats</span>`}
            </figcaption>
            <${Chart} title=${`Pareto front of ${count(search.front_size, "trial")}`} x=${{ label: metrics[a] }}
              y=${metrics[b]} height=${240} onPick=${open}
              lines=${[
                ...layers(sample, (t) => t.scores[a]).map((some) =>
                  dots(
                    some,
                    (t) => t.scores[a],
                    (t) => t.scores[b],
                    "pale",
                    5,
                  ),
                ),
                ...layers(front, (t) => meritOf(t)[a]).map((some) =>
                  dots(
                    some,
                    (t) => meritOf(t)[a],
                    (t) => meritOf(t)[b],
                    "orange",
                    8,
                  ),
                ),
              ]} />
          </figure>`}
      </div>
    <//>`;
}

/** Splits points so that no two in a part have the same x, since a line has one value for each. */
function layers(points, across) {
  const [parts, seen] = [[], new Map()];
  for (const point of points) {
    const part = seen.get(across(point)) ?? 0;
    seen.set(across(point), part + 1);
    (parts[part] ??= []).push(point);
  }
  return parts;
}

function Trials({ search, live, data, error }) {
  const [sort, reverse] = [param("sort") || "score:0", param("reverse") === "true"];
  const names = [
    ...new Set([...search.sample, ...(data?.trials ?? [])].flatMap((trial) => trial.params.map((p) => p.name))),
  ];
  const heading = (column, text, kind = "") => {
    const falling = reverse !== (search.modes[/^score:(\d+)/.exec(column)?.[1]] === "max");
    return html`
      <th class=${kind} aria-sort=${column === sort ? (falling ? "descending" : "ascending") : undefined}>
        <button onClick=${() => amend({ sort: column, reverse: column === sort && !reverse, offset: "" })}>
          ${text}
        </button>
      </th>`;
  };
  const noteOf = (trial) =>
    trial.note ??
    (trial.outdated
      ? OUTDATED
      : trial.repeats &&
        `mean of ${trial.repeats.count}; this one scored ${trial.scores.map((each) => number(each, 6)).join(", ")}`);
  const score = (trial, i) => {
    if (trial.latest && i === 0) return html`<span class="note" title="Its latest report">${trial.latest}…</span>`;
    return trial.outdated
      ? html`<span class="note">${number(trial.scores[i], 6)}</span>`
      : trial.repeats
        ? meanOf(trial, i)
        : number(trial.scores[i], 6);
  };
  const row = (trial) => html`
    <tr key=${trial.id}>
      <td><a class="row" href=${href(["searches", search.name, trial.id])}>${trial.id}</a></td>
      <td><${State} state=${trial.state} /> ${live && html`<${StopTrial} name=${search.name} trial=${trial} />`}</td>
      ${search.metrics.map((_, i) => html`<td class="number score">${score(trial, i)}</td>`)}
      ${names.map((name) => html`<td class="number name">${trial.params.find((p) => p.name === name)?.value}</td>`)}
      <td class="number">${trial.duration > 0 && duration(trial.duration)}</td>
      <td class="wide rest ${trial.state === "failed" ? "bad" : ""}" title=${noteOf(trial)}>${noteOf(trial)}</td>
    </tr>
    ${trial.state === "failed" && html`
      <tr key=${`cause ${trial.id}`} class="aside phone">
        <td colspan="99"><div class="narrow bad">${trial.note}</div></td>
      </tr>`}`;
  const states = STATES.filter((state) => search.counts[state] || state === param("state")).map((state) => [
    state,
    state,
    search.counts[state] ?? 0,
  ]);
  return html`
    <${Section} title="Trials"
      aside=${html`
        <${Choices} name="state" label="State" also=${{ offset: "" }} options=${[["", "all"], ...states]} />`}>
      ${!data
        ? html`<${Waiting} error=${error} />`
        : !data.total
          ? html`<p class="note">There is no such trial.</p>`
          : html`
              <${Table} label="Trials"
                headings=${[
                  heading("id", "Trial"),
                  heading("state", "State"),
                  ...search.metrics.map((metric, i) => heading(`score:${i}`, metric, "number")),
                  ...names.map((name) => heading(`param:${name}`, name, "number")),
                  heading("duration", "Took", "number"),
                  html`<td class="wide" />`,
                ]}>
                ${data.trials.map(row)}
              <//>
              <${Pager} total=${data.total} size=${TRIALS_SHOWN} />`}
    <//>`;
}

export function Search({ name }) {
  useTitle(name);
  const { data: search, error } = useData(api(["searches", name]));
  const query = {
    state: param("state"),
    sort: param("sort"),
    reverse: param("reverse"),
    offset: offset(),
    limit: TRIALS_SHOWN,
  };
  const table = useData(api(["searches", name, "trials"], query), search?.state === "running");
  if (!search) return html`<${Waiting} error=${error} />`;
  const { best, metrics, modes } = search;
  const live = search.state === "running";
  const output = search.message.slice(headline(search).length + 1).trimEnd();
  const open = (id) => go(href(["searches", name, id]));
  const download = (format) => html`
    <a class="button" download href=${api(["searches", name, "export"], { format, token: token() })}>
      Export ${format.toUpperCase()}
    </a>`;
  return html`
    <header class="title">
      <h1>${name} <${State} state=${search.state} /></h1>
      <div class="controls">
        ${live && html`
          <${Action} danger label="Stop search" question=${`Stop ${name}?`} path=${api(["searches", name, "stop"])}
            detail="Finished trials are kept, and corral search resume goes on from here." />`}
        ${download("csv")}
        ${download("json")}
      </div>
    </header>
    <${Problem} error=${error} />
    ${search.state === "failed"
      ? html`
          <div class="cause" role="region" aria-label="Cause">
            <small>Cause</small>
            <h3>${headline(search)}</h3>
            ${output && html`<pre>${output}</pre>`}
          </div>`
      : search.message && search.state !== "done" && html`<p class="notice">${search.message}</p>`}
    ${search.outdated > 0 && html`
      <p class="notice">
        The objective has changed, so the ranking and the plots leave out ${count(search.outdated, "earlier trial")}.
      </p>`}
    <${Facts} facts=${[
        ["Budget", html`<${Budget} search=${search} />`],
        ["Goal", metrics.map((metric, i) => `${modes[i]} ${metric}`).join(", ")],
        ["Strategy", search.strategy],
        ["Engine", search.engine],
        ["Started", when(search.created)],
        [search.engine === "benchmark" ? "Simulated time" : "Elapsed", duration(search.elapsed)],
        [
          "Pool",
          search.pool && html`<a href=${hrefOfHandle("pools", search.pool)}>${search.pool.split("/").at(-1)}</a>`,
        ],
      ]} />
    ${best
      ? html`
          <div class="best" role="region" aria-label="Best trial">
            <div>
              <small>Best ${metrics[0]}${best.repeats && `, the mean of ${best.repeats.count} trials`}</small>
              <strong>${best.repeats ? meanOf(best, 0) : number(best.scores[0], 6)}</strong>
            </div>
            <div>
              <a href=${href(["searches", name, best.id])}>Trial ${best.id}</a>
              <${Pairs} pairs=${best.params} />
            </div>
          </div>`
      : html`
          <${Empty} title=${`No trial has a score${live ? " yet" : ""}`}>
            ${live ? "The best appears here once one has finished." : "The table says how each one ended."}
          <//>`}
    ${(best || search.curves.length > 0) && html`<${Results} search=${search} open=${open} />`}
    ${search.sample.length > 1 && html`<${Parallel} search=${search} open=${open} />`}
    <${Trials} search=${search} live=${live} ...${table} />`;
}
