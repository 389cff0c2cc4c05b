// Keeps an open page up to date. The server draws everything, and every page works without this script.
"use strict";

const POLL_MS = 500;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const drawn = new Map(all("[data-live]").map((part) => [part.id, part.outerHTML]));
let revision = document.documentElement.dataset.revision;
let isPressing = false;

function isInUse(part) {
  const selection = getSelection();
  return isPressing || part.querySelector("input:checked") || (!selection.isCollapsed && selection.containsNode(part, true));
}

function replace(part, newer) {
  const controls = "a, button, input";
  const focused = all(controls, part).find((control) => control === document.activeElement);
  drawn.set(part.id, newer.outerHTML);
  part.replaceWith(newer);
  if (focused) all(controls, newer).find((control) => control.isEqualNode(focused))?.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(location.href, { headers: { "X-Shown": revision }, signal: AbortSignal.timeout(10000) });
  if (response.redirected) return location.reload(); // the login has run out
  if (!response.ok) throw new Error(response.statusText);
  if (response.status === 204) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  let isComplete = true;
  for (const part of all("[data-live]")) {
    const newer = page.getElementById(part.id);
    if (!newer || newer.outerHTML === drawn.get(part.id)) continue;
    if (isInUse(part)) isComplete = false;
    else replace(part, newer);
  }
  document.title = page.title;
  if (isComplete) revision = page.documentElement.dataset.revision;
}

async function follow() {
  const lost = document.getElementById("lost");
  await refresh().then(() => (lost.hidden = true), () => (lost.hidden = false));
  setTimeout(follow, document.hidden ? 20 * POLL_MS : POLL_MS);
}

if (revision) setTimeout(follow, POLL_MS / 2);

// A click is lost if its target is replaced between the press and the release.
addEventListener("pointerdown", (event) => (isPressing = event.button === 0 && event.target.tagName !== "SELECT"));
for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => (isPressing = false));

addEventListener("change", ({ target }) => {
  if (target.matches(".filters select")) target.form.submit();
  if (target.id === "pick-all") for (const box of all("[name=incident]", target.form)) box.checked = target.checked;
});

addEventListener("pointerover", ({ target }) => {
  const device = target.closest("[data-device]")?.dataset.device;
  for (const line of all(".diagram path")) {
    line.classList.toggle("faded", Boolean(device) && line.dataset.source !== device && line.dataset.peer !== device);
  }
});

// The link that the desk prints has the token after "#", which reaches no server's log.
const login = document.getElementById("login");
if (login && location.hash) {
  login.token.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
}
