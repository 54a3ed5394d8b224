import { amend, param } from "./address.js";
import { api, ask, repeat } from "./api.js";
import { bytes, count, processName } from "./format.js";
import { Choices, Problem, Section, Select } from "./parts.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "./view.js";

const MOST_LINES = 3000;
// When the view falls this many bytes behind the stream, it jumps to the end.
const MOST_BEHIND = 32 << 10;

const keyOf = ({ role, replica, rank }) => `${role}/${replica}/${rank}`;

/** Turns the page to a process's log, and with a stream and an offset to that line. */
export function showLog({ attempt, stream, offset, ...process }) {
  amend({ log: keyOf(process), attempt, at: stream && `${stream}:${offset}` });
  const section = document.querySelector(stream ? ".streams" : "section[aria-label=Logs]");
  section?.scrollIntoView({ block: "nearest" });
  section?.querySelector("select")?.focus({ preventScroll: true });
}

/** Shows a part of one stream, which follows its end unless the reader has scrolled away from that. */
function Stream({ path, source, at, live, onSize }) {
  const [view, setView] = useState();
  const [error, setError] = useState();
  const [following, setFollowing] = useState(at == null);
  const [box, shown, keep] = [useRef(), useRef(), useRef()];
  shown.current = view;
  const read = (query, signal) => ask(api([...path, "log"], { ...source, ...query }), { signal });
  const joined = (before, after) => ({
    ...after,
    start: before.start,
    lines: [...before.lines.filter((line) => line.offset < after.start), ...after.lines],
  });
  const newest = (view) =>
    view.lines.length > MOST_LINES
      ? { ...view, start: view.lines.at(-MOST_LINES).offset, lines: view.lines.slice(-MOST_LINES) }
      : view;
  // Status 0 means that the server is gone, which the page already says.
  const failed = (error) => (error.status === 404 ? onSize(0) : error.status && setError(error));

  useEffect(() => {
    if (!following && shown.current) return;
    return repeat(async (signal) => {
      const old = shown.current;
      let next;
      if (!following) {
        const [before, after] = await Promise.all([read({ before: at }, signal), read({ after: at }, signal)]);
        [next, keep.current] = [joined(before, after), { offset: at, gap: 120 }];
      } else {
        next = await read(old ? { after: old.end } : {}, signal);
        if (old) next = next.size - old.end > MOST_BEHIND ? await read({}, signal) : newest(joined(old, next));
      }
      if (!signal.aborted && (next.size !== old?.size || next.end !== old.end)) setView(next);
      setError();
      onSize(next.size);
      return live && following;
    }, failed);
  }, [following, live]);

  const lineAt = (offset) => box.current.querySelector(`[data-offset="${offset}"]`);
  useLayoutEffect(() => {
    const line = keep.current && box.current && lineAt(keep.current.offset);
    if (line) box.current.scrollTop = line.offsetTop - keep.current.gap;
    else if (following && box.current) box.current.scrollTop = box.current.scrollHeight;
    keep.current = null;
  }, [view, following]);

  async function extend(earlier) {
    setFollowing(false);
    const anchor = view.lines.at(earlier ? 0 : -1).offset;
    const more = await read(earlier ? { before: view.start } : { after: view.end }).catch(failed);
    if (!more || !box.current) return;
    keep.current = { offset: anchor, gap: lineAt(anchor).offsetTop - box.current.scrollTop };
    const all = earlier ? joined(more, view) : newest(joined(view, more));
    setView(
      all.lines.length > MOST_LINES
        ? { ...all, end: all.lines[MOST_LINES].offset, lines: all.lines.slice(0, MOST_LINES) }
        : all,
    );
  }
  if (!view?.size) return html`<${Problem} error=${error} />`;
  const unread = view.lines.at(-1)?.offset < view.end && view.end < view.size;
  const scrolled = ({ target }) =>
    target.scrollHeight - target.scrollTop - target.clientHeight > 40 && setFollowing(false);
  return html`
    <div class="stream">
      <header>
        <b>${source.stream}</b>
        <span class="note">${bytes(view.size)}</span>
        ${following
          ? live && html`<span class="state running">following</span>`
          : html`
              <button class="quiet" onClick=${() => setFollowing(true)}>${live ? "Follow" : "Go to the end"}</button>`}
      </header>
      <${Problem} error=${error} />
      <div class="lines" ref=${box} tabindex="0" role="log" aria-live="off" aria-label=${source.stream}
        onScroll=${scrolled}>
        ${view.start > 0 && html`<button class="quiet" onClick=${() => extend(true)}>Earlier lines</button>`}
        ${view.lines.map(
          ({ offset, text }) => html`
            <div key=${offset} data-offset=${offset} class=${offset === at ? "found" : ""}>${text}</div>`,
        )}
        ${!following && unread && html`<button class="quiet" onClick=${() => extend(false)}>Later lines</button>`}
      </div>
    </div>`;
}

function Streams({ path, process, attempt, live, job }) {
  const [sizes, setSizes] = useState({});
  const [stream, offset] = param("at").split(":");
  return html`
    ${["stdout", "stderr"].map(
      (name) => html`
        <${Stream} path=${path} live=${live} at=${name === stream ? Number(offset) : null}
          onSize=${(size) => setSizes((old) => (old[name] === size ? old : { ...old, [name]: size }))}
          source=${{ role: process.role, replica: process.replica, rank: process.rank, attempt, stream: name }} />`,
    )}
    ${sizes.stdout === 0 && sizes.stderr === 0 && html`
      <p class="note">Nothing from ${processName(process, job)} in attempt ${attempt}${live && " so far"}.</p>`}`;
}

function Matches({ job, path, query }) {
  const [{ matches, next, error, busy }, setState] = useState({ matches: [], busy: true });
  const [wanted, setWanted] = useState(100);
  useEffect(() => {
    const stopper = new AbortController();
    (async () => {
      for (let [all, from, busy] = [matches, next, true]; busy;) {
        const found = await ask(api([...path, "find"], { ...query, from }), stopper);
        [all, from] = [[...all, ...found.matches], found.next];
        busy = Boolean(from) && all.length < wanted;
        setState({ matches: all, next: from, busy });
      }
    })().catch((error) => stopper.signal.aborted || setState({ matches, error }));
    return () => stopper.abort();
  }, [wanted]);
  const marked = (text) => {
    const at = (
      query.q === query.q.toLowerCase() ? text.replace(/[A-Z]/g, (letter) => letter.toLowerCase()) : text
    ).indexOf(query.q);
    return at < 0
      ? text
      : html`${text.slice(0, at)}<mark>${text.slice(at, at + query.q.length)}</mark>${text.slice(at + query.q.length)}`;
  };
  return html`
    <${Problem} error=${error} />
    <p class="note" role="status">
      ${count(matches.length, "matching line")}
      ${busy
        ? " so far…"
        : next &&
          html` so far <button class="quiet" onClick=${() => setWanted(matches.length + 100)}>Find more</button>`}
    </p>
    ${matches.length > 0 && html`
      <div class="matches">
        ${matches.map(
          (match) => html`
            <button onClick=${() => showLog(match)}>
              <span>${processName(match, job)} #${match.attempt}</span>
              <code>${marked(match.text)}</code>
            </button>`,
        )}
      </div>`}`;
}

export function Logs({ job, live }) {
  const path = ["jobs", job.scheduler, job.id];
  const [asked, setAsked] = useState(0); // the same text may be asked for again, of a log that has grown
  const named = (key) => job.outputs.find((output) => keyOf(output) === key);
  const process = named(param("log")) ?? (param("log") ? null : job.outputs[job.first_output]);
  if (!job.outputs.length)
    return html`<${Section} title="Logs"><p class="note">Nothing has been written${live && " yet"}.</p><//>`;
  const attempt = process?.attempts.find((each) => String(each) === param("attempt")) ?? process?.attempts.at(-1);
  const query = { q: param("find"), ...(param("in") === "one" && { role: process?.role, rank: process?.rank }) };
  const search = (event) => {
    event.preventDefault();
    amend({ find: event.target.elements.text.value });
    setAsked(asked + 1);
  };
  const aside = html`
    <form role="search" onSubmit=${search}>
      <input name="text" type="search" aria-label="Search the logs" placeholder="Search the logs"
        defaultValue=${param("find")} onInput=${({ target }) => target.value || amend({ find: "" })} />
    </form>
    ${query.q && job.outputs.length > 1 && html`
      <${Choices} name="in" label="Search in"
        options=${[
          ["", "All"],
          ["one", "This one"],
        ]} />`}
    <${Select} label="Process" value=${process && keyOf(process)} onPick=${(log) => amend({ log, at: "" })}
      options=${job.outputs.map((each) => [keyOf(each), processName(each, job)])} />
    ${process?.attempts.length > 1 && html`
      <${Select} label="Attempt" value=${param("attempt") && attempt} onPick=${(attempt) => amend({ attempt, at: "" })}
        options=${[["", "latest attempt"], ...process.attempts.map((each) => [each, `attempt ${each}`])]} />`}`;
  return html`
    <${Section} title="Logs" aside=${aside}>
      ${query.q && html`<${Matches} key=${JSON.stringify([query, asked])} job=${job} path=${path} query=${query} />`}
      <div class="streams">
        ${process
          ? html`
              <${Streams} key=${`${keyOf(process)} ${attempt} ${param("at")}`}
                ...${{ path, process, attempt, live, job }} />`
          : html`<p class="note">That process has no log.</p>`}
      </div>
    <//>`;
}
