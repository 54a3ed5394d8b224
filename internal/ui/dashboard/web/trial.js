import { href, hrefOfHandle } from "./address.js";
import { api, token, useData } from "./api.js";
import { Architecture } from "./architecture.js";
import { Chart } from "./chart.js";
import { bytes, duration, number } from "./format.js";
import { Facts, Pairs, Problem, Section, State, Table, useTitle, Waiting } from "./parts.js";
import { StopTrial } from "./search.js";
import { meanOf, OUTDATED } from "./searches.js";
import { html, useLayoutEffect, useRef } from "./view.js";

/** Shows the end of what a trial has printed, and follows that unless the reader has scrolled away. */
function Output({ name, trial }) {
  const [path, live] = [["searches", name, "trials", trial.id, "log"], ["running", "queued"].includes(trial.state)];
  const { data: log, error } = useData(api(path), live);
  const [box, following] = [useRef(), useRef(true)];
  useLayoutEffect(() => {
    if (box.current && following.current) box.current.scrollTop = box.current.scrollHeight;
  }, [log]);
  const scrolled = ({ target }) =>
    (following.current = target.scrollHeight - target.scrollTop - target.clientHeight <= 40);
  const aside =
    log?.size > 0 &&
    html`
      <span class="note">${log.cut && "The end of "}${bytes(log.size)}</span>
      <a class="button" download href=${api(path, { whole: true, token: token() })}>Download</a>`;
  return html`
    <${Section} title="Output" aside=${aside}>
      ${!log
        ? html`<${Waiting} error=${error} />`
        : !log.size
          ? html`<p class="note">There is none${live && " so far"}.</p>`
          : html`
              <div class="stream">
                <div class="lines" ref=${box} tabindex="0" role="log" aria-live="off" aria-label="Output"
                  onScroll=${scrolled}>
                  ${log.lines.map((line) => html`<div>${line}</div>`)}
                </div>
              </div>`}
    <//>`;
}

export function Trial({ name, id }) {
  useTitle(`Trial ${id} of ${name}`);
  const { data: trial, error } = useData(api(["searches", name, "trials", id]));
  if (!trial) return html`<${Waiting} error=${error} />`;
  const edits = trial.mutations?.flatMap(({ mutator, edits }) => edits.map((edit) => `${mutator} ${edit}`)) ?? [];
  return html`
    <header class="title">
      <h1>
        <a href=${href(["searches", name])}>${name}</a> <span class="note">
          /
        </span> trial ${trial.id} <${State} state=${trial.state} />
      </h1>
      <div class="controls"><${StopTrial} name=${name} trial=${trial} /></div>
    </header>
    <${Problem} error=${error} />
    ${trial.note &&
      (trial.state === "failed"
        ? html`
            <div class="cause" role="region" aria-label="Cause">
              <small>Cause</small>
              <h3>It ${trial.note}</h3>
              ${trial.output && html`<pre>${trial.output}</pre>`}
            </div>`
        : html`<p class="notice">It ${trial.note}</p>`)}
    ${trial.outdated && html`<p class="notice">It ${OUTDATED}.</p>`}
    <${Facts} facts=${[
        ["Score", trial.scores.map((score) => number(score, 6)).join(", ")],
        [
          `Mean of ${trial.repeats?.count} with these parameters`,
          trial.repeats?.mean.map((_, i) => meanOf(trial, i)).join(", "),
        ],
        ["Took", trial.duration > 0 && duration(trial.duration)],
        ["Seed", trial.seed],
        ["Result", trial.metrics.length > 0 && html`<${Pairs} pairs=${trial.metrics} />`],
        ["Ran", trial.ran],
        [
          "Same network as",
          trial.twin != null && html`<a href=${href(["searches", name, trial.twin])}>trial ${trial.twin}</a>`,
        ],
        ["Job", trial.job && html`<a href=${hrefOfHandle("jobs", trial.job)}>${trial.job.split("/").at(-1)}</a>`],
        ["Files", trial.folder && html`<code>${trial.folder}</code>`],
      ]} />
    <div class="columns">
      <div>
        <${Section} title="Parameters">
          <${Table} label="Parameters" headings=${["Name", "Value"]}>
            ${trial.params.map((p) => html`<tr><td>${p.name}</td><td class="whole">${p.number ?? p.value}</td></tr>`)}
          <//>
        <//>
        ${trial.curve.values.length > 0 && html`
          <${Section} title="Learning curve">
            <figure>
              <${Chart} title="Learning curve" x=${{ label: "report", kind: "whole" }}
                lines=${[{ colour: "blue", xs: trial.curve.steps, ys: trial.curve.values }]} />
            </figure>
          <//>`}
      </div>
      <div>
        ${trial.twin == null && html`<${Output} name=${name} trial=${trial} />`}
        ${(trial.layers || edits.length > 0) && html`
          <${Section} title="Architecture"
            aside=${trial.layers && html`<span class="note">Chosen layers are in orange</span>`}>
            ${edits.length > 0 && html`
              <p class="notice">This is the network before its mutators: ${edits.join("; ")}.</p>`}
            ${trial.layers && html`<${Architecture} layers=${trial.layers} />`}
          <//>`}
      </div>
    </div>`;
}
