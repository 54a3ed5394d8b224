import { href, param } from "./address.js";
import { api, useData } from "./api.js";
import { duration, number, when, whole } from "./format.js";
import { Empty, Filter, Meter, offset, PAGE_SIZE, Pager, Problem, State, Table, useTitle, Waiting } from "./parts.js";
import { html } from "./view.js";

export function Budget({ search }) {
  const { used, max_trials: trials, elapsed, max_duration: time } = search;
  return html`
    ${trials ? html`<${Meter} share=${used / trials}>${whole(used)} of ${whole(trials)} trials<//>` : html`<span class="meter">${whole(used)} trials</span>`}
    ${time > 0 && html`<${Meter} share=${elapsed / time}>${duration(elapsed)} of ${duration(time)}<//>`}`;
}

export function Searches() {
  useTitle("Searches");
  const { data, error } = useData(api(["searches"]));
  if (!data) return html`<${Waiting} error=${error} />`;
  const shown = data.searches.filter((search) => search.name.toLowerCase().includes(param("q").toLowerCase()));
  const row = (search) => html`
    <tr key=${search.name}>
      <td class="name"><a class="row" href=${href(["searches", search.name])}>${search.name}</a></td>
      <td><${State} state=${search.state} /></td>
      <td class="wide">${search.state && html`<${Budget} search=${search} />`}</td>
      <td class="number">${number(search.best?.scores[0])}</td>
      <td class="wide rest" title=${search.message}>${search.message}</td>
      <td class="wide number">${when(search.created)}</td>
    </tr>`;
  return html`
    <header class="title"><h1>Searches</h1><div class="controls"><${Filter} name="q" label="Filter by name" /></div></header>
    <${Problem} error=${error} />
    ${shown.length ? html`
      <${Table} label="Searches" headings=${["Search", "State", "~Progress", ">Best", "~Why it ended", "~>Started"]}>${shown.slice(offset(), offset() + PAGE_SIZE).map(row)}<//>
      <${Pager} total=${shown.length} />
    ` : data.searches.length ? html`<${Empty} title="Nothing matches"><a href="/searches">Clear the filter</a><//>` : html`
      <${Empty} title="No searches yet" command="corral search run --space space.json --mode min --max-trials 50 -- python trial.py">
        Start one with <code>search.run</code> in Python, or with this:
      <//>`}`;
}
