// Fetches the page again every few seconds, and changes only what differs, so that the reader keeps their place.

const PAUSE_MS = 2000;
const DEADLINE_MS = 30000;
/** A page that is older than this says so, even while a request is still open. */
const OLD_AFTER_MS = 10000;

let updatedAt = Date.now();
let hasFailed = false;

/**
 * Nodes with the same key stand for the same thing before and after an update.
 *
 * @param {Node} node
 */
function keyOf(node) {
  const name = node instanceof Element ? node.getAttribute("data-key") || node.id || node.classList[0] : "";
  return `${node.nodeName} ${name}`;
}

/**
 * @param {Node} shown
 * @param {Node} fresh
 */
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) {
    return;
  }
  if (!(shown instanceof Element && fresh instanceof Element)) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === null) {
      shown.removeAttribute(name);
    } else if (value !== shown.getAttribute(name)) {
      shown.setAttribute(name, value);
    }
  }
  const unused = Map.groupBy([...shown.childNodes].reverse(), keyOf);
  const children = [...fresh.childNodes].map((child) => {
    const same = unused.get(keyOf(child))?.pop();
    if (same) {
      update(same, child);
    }
    return same ?? child;
  });
  [...unused.values()].flat().forEach((child) => child.remove());
  let next = shown.firstChild;
  for (const child of children) {
    if (child === next) {
      next = child.nextSibling;
    } else {
      shown.insertBefore(child, next);
    }
  }
}

/**
 * Makes a change, and then scrolls so that the row that the reader was at has not moved.
 *
 * @param {() => void} change
 */
function keepingPlace(change) {
  const focused = document.activeElement;
  const rows = [focused?.closest("[data-key]"), ...document.querySelectorAll("main [data-key]")]
    .flatMap((row) => (row ? [{ row, top: row.getBoundingClientRect().top }] : []))
    .filter(({ top }) => top >= 0 && top < innerHeight);
  change();
  const anchor = rows.find(({ row }) => row.isConnected);
  if (anchor && scrollY > 0) {
    scrollBy(0, anchor.row.getBoundingClientRect().top - anchor.top);
  }
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

/** @returns {Promise<boolean>} Whether the console answered with a page. */
async function refresh() {
  const askedAt = Date.now();
  const response = await fetch(location.href, { signal: AbortSignal.timeout(DEADLINE_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const parts = [...page.querySelectorAll("[data-live]")];
  if (parts.length === 0) {
    return false;
  }
  keepingPlace(() => {
    for (const fresh of parts) {
      update(document.getElementById(fresh.id) ?? fresh, fresh);
    }
  });
  updatedAt = askedAt;
  return true;
}

function showAge() {
  const age = Date.now() - updatedAt;
  const isOld = hasFailed || age > OLD_AFTER_MS;
  const cause = hasFailed ? "No answer from the scheduler" : "Waiting for the scheduler";
  const notice = document.getElementById("offline");
  notice?.toggleAttribute("hidden", !isOld);
  notice?.replaceChildren(isOld ? `${cause}. What you see is ${Math.round(age / 1000)} seconds old.` : "");
  document.getElementById("status")?.toggleAttribute("hidden", isOld);
}

setInterval(showAge, 1000);
document.addEventListener("visibilitychange", showAge);

for (;;) {
  await new Promise((wake) => setTimeout(wake, PAUSE_MS));
  if (!document.hidden) {
    hasFailed = !(await refresh().catch(() => false));
    showAge();
  }
}
