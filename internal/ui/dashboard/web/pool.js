import { param } from "./address.js";
import { api, useData } from "./api.js";
import { bytes, count, number, when } from "./format.js";
import { showLog } from "./logs.js";
import { Choices, Empty, Meter, offset, PAGE_SIZE, Pager, Problem, Section, State, Table, Waiting } from "./parts.js";
import { html } from "./view.js";

const amount = (name, value) => (name === "memory" ? bytes(value) : number(value));
const amounts = (all) =>
  Object.entries(all ?? {})
    .map(([name, value]) => `${amount(name, value)} ${name}`)
    .join(", ") || "–";

function Nodes({ pool }) {
  const resources = [...new Set(pool.nodes.flatMap((node) => Object.keys(node.total)))];
  const used = (node, name) => {
    const [total, free] = [node.total[name], node.free[name] ?? 0];
    return total
      ? html`<${Meter} share=${1 - free / total}>${amount(name, total - free)} reserved, ${amount(name, free)} free<//>`
      : "–";
  };
  return html`
    <${Section} title="Nodes"
      aside=${html`<span class="note">${count(pool.objects, "shared object")}, ${bytes(pool.object_bytes)}</span>`}>
      <${Table} label="Nodes" headings=${["Node", "~Host", ...resources.map((name) => html`<th>${name}</th>`)]}>
        ${pool.nodes.map(
          (node) => html`
            <tr>
              <td>${node.replica}</td>
              <td class="wide">${node.hostname}</td>
              ${resources.map((name) => html`<td>${used(node, name)}</td>`)}
            </tr>`,
        )}
        ${pool.lost.map(
          (node) => html`
            <tr>
              <td>${node.replica}</td>
              <td class="wide">${node.hostname}</td>
              <td class="whole bad" colspan=${resources.length}>lost: ${node.message}</td>
            </tr>`,
        )}
      <//>
    <//>`;
}

const STATES = ["alive", "starting", "waiting", "stopping", "dead"];

/** Says why an actor last died, across the whole table so that it can be read at any width. */
const Death = ({ actor }) => html`
  <tr class="aside">
    <td class="whole" colspan="9">
      <span class="note">${actor.died ? when(actor.died) : "Last death"}</span> <span class="bad">
        ${actor.message}
      </span>
      ${actor.traceback && html`
        <details>
          <summary>${actor.reason === "start" ? "Traceback" : "Last output"}</summary>
          <pre>${actor.traceback}</pre>
        </details>`}
    </td>
  </tr>`;

function Actors({ pool, job }) {
  const all = [...pool.actors, ...pool.dead.toReversed()];
  const inState = (state) => all.filter((actor) => !state || actor.state === state);
  const [shown, states] = [
    inState(param("state")),
    STATES.filter((state) => inState(state).length || state === param("state")),
  ];
  const memory = ({ memory, max_memory: limit }) =>
    !memory
      ? "–"
      : limit
        ? html`<${Meter} warn share=${memory / limit}>${bytes(memory)} of ${bytes(limit)}<//>`
        : bytes(memory);
  const rows = (actor) => {
    const log = job.outputs
      .filter((output) => output.rank === actor.number)
      .sort((a, b) => a.attempts.at(-1) - b.attempts.at(-1))
      .at(-1);
    return html`
      <tr key=${actor.number}>
        <td>${actor.number}</td>
        <td class="rest">${actor.class}${actor.name && html` <span class="note">${actor.name}</span>`}</td>
        <td><${State} state=${actor.state} /></td>
        <td>${memory(actor)}</td>
        <td class="wide number">${actor.replica ?? "–"}</td>
        <td class="wide number">${actor.driver}</td>
        <td class="wide">${amounts(actor.resources)}</td>
        <td class="wide number">${actor.restarts || ""}</td>
        <td class="number">
          ${log && html`
            <button class="quiet" aria-label=${`Log of actor ${actor.number}`} onClick=${() => showLog(log)}>
              Log
            </button>`}
        </td>
      </tr>
      ${actor.message && actor.state !== "waiting" && html`
        <${Death} key=${`death ${actor.number}`} actor=${actor} />`}`;
  };
  const aside =
    (states.length > 1 || param("state")) &&
    html`
      <${Choices} name="state" label="State" also=${{ offset: "" }}
        options=${["", ...states].map((state) => [state, state || "all", inState(state).length])} />`;
  return html`
    <${Section} title="Actors" aside=${aside || html`<span class="note">${count(all.length, "actor")}</span>`}>
      ${all.length
        ? html`
            <${Table} label="Actors"
              headings=${[
                "#",
                "Class",
                "State",
                "Memory",
                "~>Node",
                "~>Driver",
                "~Reserves",
                "~>Restarts",
                html`<td />`,
              ]}>
              ${shown.slice(offset(), offset() + PAGE_SIZE).map(rows)}
            <//>
            <${Pager} total=${shown.length} />`
        : html`
            <${Empty} title="No actors" command=${`corral.connect("${job.status.handle}")`}>
              A driver joins this pool with:
            <//>`}
    <//>`;
}

export function Pool({ job, live }) {
  const { data: pool, error } = useData(api(["jobs", job.scheduler, job.id, "pool"]), live);
  if (!pool) return html`<${Waiting} error=${error} />`;
  if (job.state !== "RUNNING") {
    return html`
      <p class="note">Nodes and living actors are shown while the pool runs.</p>
      ${pool.dead.length > 0 && html`<${Actors} pool=${{ ...pool, actors: [] }} job=${job} />`}`;
  }
  const waits = [
    ...pool.actors.filter((actor) => actor.state === "waiting").map((actor) => actor.message),
    ...pool.waiting,
  ];
  return html`
    <${Problem} error=${error} />
    ${waits.length > 0 && html`
      <${Section} title="Waiting">
        ${waits.slice(0, 5).map((why) => html`<p class="notice">${why}</p>`)}
        ${waits.length > 5 && html`<p class="note">and ${waits.length - 5} more</p>`}
      <//>`}
    <${Nodes} pool=${pool} />
    <${Actors} pool=${pool} job=${job} />
    ${pool.connected.length > 0 && html`
      <${Section} title="Drivers">
        <${Table} label="Drivers" headings=${["Driver", "Host", ">Actors"]}>
          ${pool.connected.map(
            (driver) => html`
              <tr><td>${driver.number}</td><td>${driver.hostname}</td><td class="number">${driver.actors}</td></tr>`,
          )}
        <//>
      <//>`}`;
}
