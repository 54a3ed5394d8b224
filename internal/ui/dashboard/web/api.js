import { amended, href, param } from "./address.js";
import { useEffect, useRef, useState } from "./view.js";

// Local storage is private to one port, unlike a cookie. Removing the token from the address keeps it out of bookmarks.
if (param("token")) {
  localStorage.setItem("token", param("token"));
  history.replaceState(null, "", amended({ token: "" }));
}
export const token = () => localStorage.getItem("token") ?? "";

export const api = (segments, query) => href(["api", ...segments], query);

/** Returns the JSON response. An error has the server's message and HTTP status, or status 0 if none came. */
export async function ask(path, { method = "GET", signal } = {}) {
  let response;
  try {
    response = await fetch(path, { method, signal, headers: { Authorization: `Bearer ${token()}` } });
  } catch {
    throw Object.assign(new Error("corral ui does not answer. Is it still running, and is the tunnel up?"), {
      status: 0,
    });
  }
  const body = await response.json();
  if (!response.ok) throw Object.assign(new Error(body.error), { status: response.status });
  return body;
}

const [PERIOD_MS, SOON_MS] = [1000, 150];

/** Reports whether a response is partial, because the server is still reading. */
export const unfinished = (data) => Boolean(data.skimmed || data.reading);

/**
 * Calls step, and again for as long as it returns true or "soon", or fails. Calls never overlap, a slow one
 * is followed by a longer pause, and a hidden tab makes none. Returns a function that stops the calls.
 */
export function repeat(step, failed) {
  const stopper = new AbortController();
  const { signal } = stopper;
  (async () => {
    for (let again = true; again && !signal.aborted;) {
      const began = performance.now();
      try {
        again = await step(signal);
      } catch (error) {
        again = true;
        if (!signal.aborted) failed(error);
      }
      await new Promise((done) =>
        setTimeout(done, again === "soon" ? SOON_MS : Math.max(PERIOD_MS, Math.min(performance.now() - began, 5000))),
      );
      if (document.hidden)
        await new Promise((done) => document.addEventListener("visibilitychange", done, { once: true, signal }));
    }
  })();
  return () => stopper.abort();
}

/**
 * Returns {data, error} for a path, kept fresh while live.
 * The last data stays until more comes, so a change of filter does not blank the page.
 */
export function useData(path, live = true) {
  const [state, setState] = useState({});
  const last = useRef("");
  useEffect(() => {
    if (!path) return;
    const step = async (signal) => {
      const data = await ask(path, { signal });
      const text = JSON.stringify(data);
      if (!signal.aborted && text !== last.current) setState({ data });
      last.current = text;
      return unfinished(data) ? "soon" : live;
    };
    return repeat(step, (error) => {
      last.current = "";
      setState(({ data }) => ({ data: error.status === 0 || error.status >= 500 ? data : undefined, error }));
    });
  }, [path, live]);
  return state;
}
