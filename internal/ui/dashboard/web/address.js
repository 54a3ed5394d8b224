// The address holds all that a bookmark should bring back.
import { useEffect, useState } from "./view.js";

/** Returns a path of these segments, with the query's values that are set. */
export function href(segments, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const search = String(new URLSearchParams(pairs.filter(([, value]) => (value ?? "") !== "" && value !== false)));
  return `/${segments.map(encodeURIComponent).join("/")}${search && `?${search}`}`;
}

export const param = (name) => new URLSearchParams(location.search).get(name) ?? "";

/** Returns a parameter that is a list. */
export const listed = (name) => param(name).split(",").filter(Boolean);

/** Puts an item into such a list, or takes it out. */
export const mark = (name, item, present) =>
  amend({ [name]: [...listed(name).filter((other) => other !== item), ...(present ? [item] : [])].join(",") });

/** Returns the page of a job's handle, in "jobs" or "pools". */
export const hrefOfHandle = (section, handle) => href([section, ...handle.split("://corral/")]);

/** Returns the present address with some of its query changed. */
export function amended(changes) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(changes)) {
    if ((value ?? "") === "" || value === false) query.delete(name);
    else query.set(name, value);
  }
  return location.pathname + (String(query) && `?${query}`);
}

export function go(address, { replace = false } = {}) {
  const before = location.pathname;
  history[replace ? "replaceState" : "pushState"](null, "", address);
  dispatchEvent(new Event("popstate"));
  if (location.pathname !== before) {
    scrollTo(0, 0);
    document.querySelector("main").focus({ preventScroll: true });
  }
}

export const amend = (changes) => go(amended(changes), { replace: true });

/** Returns the path's segments, and renders again when the address changes. */
export function useAddress() {
  const [, setAddress] = useState();
  useEffect(() => {
    addEventListener("popstate", () => setAddress(location.href));
    addEventListener("click", (event) => {
      const link = event.target.closest("a[href^='/']:not([download])");
      if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
      event.preventDefault();
      go(link.getAttribute("href"));
    });
  }, []);
  return location.pathname.split("/").filter(Boolean).map(decoded);
}

/** Takes a segment that is not valid UTF-8 as it is, so that the page can say that nothing has that name. */
function decoded(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}
