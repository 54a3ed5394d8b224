import { href } from "./address.js";
import { api, useData } from "./api.js";
import { Architecture } from "./architecture.js";
import { Chart } from "./chart.js";
import { duration, number } from "./format.js";
import { Facts, Pairs, Problem, Section, State, Table, useTitle, Waiting } from "./parts.js";
import { StopTrial } from "./search.js";
import { html } from "./view.js";

export function Trial({ name, id }) {
  useTitle(`Trial ${id} of ${name}`);
  const { data: trial, error } = useData(api(["searches", name, "trials", id]));
  if (!trial) return html`<${Waiting} error=${error} />`;
  const [scheduler, job] = trial.job?.split("://corral/") ?? [];
  const edits = trial.mutations?.flatMap(({ mutator, edits }) => edits.map((edit) => `${mutator} ${edit}`)) ?? [];
  return html`
    <header class="title">
      <h1><a href=${href(["searches", name])}>${name}</a> <span class="note">/</span> trial ${trial.id} <${State} state=${trial.state} /></h1>
      <div class="controls"><${StopTrial} name=${name} trial=${trial} /></div>
    </header>
    <${Problem} error=${error} />
    ${trial.note && (trial.state === "failed" ? html`
      <div class="cause" role="region" aria-label="Cause"><small>Cause</small><h3>It ${trial.note}</h3>${trial.output && html`<pre>${trial.output}</pre>`}</div>
    ` : html`<p class="notice">It ${trial.note}</p>`)}
    <${Facts} facts=${[
      ["Score", trial.scores.map((score) => number(score, 6)).join(", ")], ["Took", trial.duration > 0 && duration(trial.duration)],
      ["Result", trial.metrics.length > 0 && html`<${Pairs} pairs=${trial.metrics} />`], ["Ran", trial.ran],
      ["Same network as", trial.twin != null && html`<a href=${href(["searches", name, trial.twin])}>trial ${trial.twin}</a>`],
      ["Job", job && html`<a href=${href(["jobs", scheduler, job])}>${job}</a>`], ["Files", trial.folder && html`<code>${trial.folder}</code>`],
    ]} />
    <div class="columns">
      <div>
        <${Section} title="Parameters">
          <${Table} label="Parameters" headings=${["Name", "Value"]}>${trial.params.map((p) => html`<tr><td>${p.name}</td><td class="whole">${p.number ?? p.value}</td></tr>`)}<//>
        <//>
        ${trial.curve.values.length > 0 && html`
          <${Section} title="Learning curve">
            <figure><${Chart} title="Learning curve" x=${{ label: "report", kind: "whole" }} lines=${[{ colour: "blue", xs: trial.curve.steps, ys: trial.curve.values }]} /></figure>
          <//>`}
      </div>
      <${Section} title="Architecture" aside=${trial.layers && html`<span class="note">Chosen layers are in orange</span>`}>
        ${edits.length > 0 && html`<p class="notice">This is the network before its mutators: ${edits.join("; ")}.</p>`}
        ${trial.layers ? html`<${Architecture} layers=${trial.layers} />` : html`
          <p class="note">A trial is drawn when its model space was captured, as by <code>nas.run(…, engine="base")</code> or <code>"cgo"</code>.</p>`}
      <//>
    </div>`;
}
