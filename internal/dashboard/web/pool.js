import { api, useData } from "./api.js";
import { bytes, count, number } from "./format.js";
import { showLog } from "./logs.js";
import { Empty, Meter, offset, PAGE_SIZE, Pager, Problem, Section, State, Table, Waiting } from "./parts.js";
import { html } from "./view.js";

const amount = (name, value) => (name === "memory" ? bytes(value) : number(value));
const amounts = (all) => Object.entries(all ?? {}).map(([name, value]) => `${amount(name, value)} ${name}`).join(", ") || "–";

function Nodes({ pool }) {
  const resources = [...new Set(pool.nodes.flatMap((node) => Object.keys(node.total)))];
  const used = (node, name) => {
    const [total, free] = [node.total[name], node.free[name] ?? 0];
    return total ? html`<${Meter} share=${1 - free / total}>${amount(name, total - free)} reserved, ${amount(name, free)} free<//>` : "–";
  };
  return html`
    <${Section} title="Nodes" aside=${html`<span class="note">${count(pool.objects, "shared object")}, ${bytes(pool.object_bytes)}</span>`}>
      <${Table} label="Nodes" headings=${["Node", "~Host", ...resources.map((name) => html`<th>${name}</th>`)]}>
        ${pool.nodes.map((node) => html`<tr><td>${node.replica}</td><td class="wide">${node.hostname}</td>${resources.map((name) => html`<td>${used(node, name)}</td>`)}</tr>`)}
      <//>
    <//>`;
}

function Actors({ pool, job }) {
  const memory = ({ memory, max_memory: limit }) =>
    !memory ? "–" : limit ? html`<${Meter} warn share=${memory / limit}>${bytes(memory)} of ${bytes(limit)}<//>` : bytes(memory);
  const row = (actor) => {
    const log = job.outputs.filter((output) => output.rank === actor.number).sort((a, b) => a.attempts.at(-1) - b.attempts.at(-1)).at(-1);
    return html`
      <tr key=${actor.number}>
        <td>${actor.number}</td>
        <td class="name">${actor.class}${actor.name && html` <span class="note">${actor.name}</span>`}</td>
        <td><${State} state=${actor.state} /></td>
        <td>${memory(actor)}</td>
        <td class="wide number">${actor.replica ?? "–"}</td>
        <td class="wide number">${actor.driver}</td>
        <td class="wide">${amounts(actor.resources)}</td>
        <td class="number">${actor.restarts || ""}</td>
        <td class="wide rest bad" title=${actor.message}>${actor.state !== "waiting" && actor.message}</td>
        <td class="number">${log && html`<button class="quiet" aria-label=${`Log of actor ${actor.number}`} onClick=${() => showLog(log)}>Log</button>`}</td>
      </tr>`;
  };
  return html`
    <${Section} title="Actors" aside=${html`<span class="note">${count(pool.actors.length, "actor")}</span>`}>
      ${pool.actors.length ? html`
        <${Table} label="Actors" headings=${["#", "Class", "State", "Memory", "~>Node", "~>Driver", "~Reserves", ">Restarts", "~Last death", html`<td />`]}>
          ${pool.actors.slice(offset(), offset() + PAGE_SIZE).map(row)}
        <//>
        <${Pager} total=${pool.actors.length} />
      ` : html`<${Empty} title="No actors" command=${`corral.connect("${job.status.handle}")`}>A driver joins this pool with:<//>`}
    <//>`;
}

export function Pool({ job }) {
  const running = job.state === "RUNNING";
  const { data: pool, error } = useData(running && api(["jobs", job.scheduler, job.id, "pool"]));
  if (!running) return html`<p class="note">Nodes and actors are shown while the pool runs.</p>`;
  if (!pool) return html`<${Waiting} error=${error} />`;
  const waits = [...pool.actors.filter((actor) => actor.state === "waiting").map((actor) => actor.message), ...pool.waiting];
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
          ${pool.connected.map((driver) => html`<tr><td>${driver.number}</td><td>${driver.hostname}</td><td class="number">${driver.actors}</td></tr>`)}
        <//>
      <//>`}`;
}
