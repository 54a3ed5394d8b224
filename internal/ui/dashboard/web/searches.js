import { href, param } from "./address.js";
import { api, useData } from "./api.js";
import { count, duration, number, when, whole } from "./format.js";
import { Empty, Filter, Meter, offset, PAGE_SIZE, Pager, Problem, State, Table, useTitle, Waiting } from "./parts.js";
import { html } from "./view.js";

/** Returns why a search ended, without the output that follows that. */
export const headline = (search) => search.message.split("\n")[0];

/** Returns the scores that a trial is ranked by. */
export const meritOf = (trial) => trial.repeats?.mean ?? trial.scores;

/** Words the mean of a trial's repeats in one objective. */
export const meanOf = ({ repeats }, objective) =>
  `${number(repeats.mean[objective], 6)} ± ${number(repeats.stderr[objective], 2)}`;

export const OUTDATED = "ran under an earlier version of the objective, and is not ranked";

export function Budget({ search }) {
  const { used, max_trials: trials, elapsed, max_duration: time } = search;
  return html`
    ${trials
      ? html`<${Meter} share=${used / trials}>${whole(used)} of ${whole(trials)} trials<//>`
      : html`<span class="meter">${count(used, "trial")}</span>`}
    ${time > 0 && html`<${Meter} share=${elapsed / time}>${duration(elapsed)} of ${duration(time)}<//>`}`;
}

export function Searches() {
  useTitle("Searches");
  const { data, error } = useData(api(["searches"]));
  if (!data) return html`<${Waiting} error=${error} />`;
  const shown = data.searches.filter((search) => search.name.toLowerCase().includes(param("q").toLowerCase()));
  const row = (search) => html`
    <tr key=${search.name}>
      <td class="name">
        <a class="row" href=${href(["searches", search.name])}>${search.name}</a>
        ${search.state !== "done" && html`<div class="narrow note">${headline(search)}</div>`}
      </td>
      <td><${State} state=${search.state} /></td>
      <td class="wide">${search.state && html`<${Budget} search=${search} />`}</td>
      <td class="number">${number(search.best && meritOf(search.best)[0])}</td>
      <td class="wide rest" title=${headline(search)}>${headline(search)}</td>
      <td class="wide number">${when(search.created)}</td>
    </tr>`;
  return html`
    <header class="title">
      <h1>Searches</h1>
      <div class="controls"><${Filter} name="q" label="Filter by name" /></div>
    </header>
    <${Problem} error=${error} />
    ${shown.length
      ? html`
          <${Table} label="Searches"
            headings=${["Search", "State", "~Progress", ">Best", "~Why it ended", "~>Started"]}>
            ${shown.slice(offset(), offset() + PAGE_SIZE).map(row)}
          <//>
          <${Pager} total=${shown.length} />`
      : data.searches.length
        ? html`<${Empty} title="Nothing matches"><a href="/searches">Clear the filter</a><//>`
        : html`
            <${Empty} title="No searches yet"
              command="corral search run --space space.json --mode min --max-trials 50 -- python trial.py">
              Start one with <code>search.run</code> in Python, or with this:
            <//>`}`;
}
