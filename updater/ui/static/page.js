// Keeps the page current, searches while you type, and copies commands. The pages can also be read without it.
"use strict";

const REFRESH_MS = 3000;
const TYPING_MS = 150;
const OFFLINE = " · not updated";
const main = document.getElementById("main");
const search = document.getElementById("search");
let shownTag = null;
let latestRequest = 0;

async function refresh({ mayWait = false } = {}) {
  const request = ++latestRequest;
  let tag = null;
  try {
    const response = await fetch(location.href, { headers: shownTag ? { "If-None-Match": shownTag } : {} });
    const text = await response.text();
    if (request !== latestRequest) return;
    tag = response.headers.get("ETag");
    if (tag && response.status !== 304) {
      const page = new DOMParser().parseFromString(text, "text/html");
      // New content would drop the text that someone has selected. The notices never wait.
      const waits = mayWait && !getSelection().isCollapsed && isInContent(getSelection().anchorNode);
      document.title = page.title;
      keepingPlace(() => (waits ? ["alerts"] : ["alerts", "content"]).forEach((id) => replace(id, page)));
      shownTag = waits ? null : tag;
    }
  } catch {
    if (request !== latestRequest) return;
  }
  document.getElementById("offline").hidden = Boolean(tag);
  document.title = document.title.replace(OFFLINE, "") + (tag ? "" : OFFLINE);
}

function isInContent(node) {
  return document.getElementById("content").contains(node);
}

function replace(id, page) {
  const [shown, fresh] = [document.getElementById(id), page.getElementById(id)];
  for (const each of shown.querySelectorAll("details[open]")) page.getElementById(each.id)?.setAttribute("open", "");
  if (!fresh.isEqualNode(shown)) shown.replaceChildren(...fresh.childNodes);
}

// Returns a function that finds the element's counterpart once the content has been replaced.
function counterpart(element) {
  const identity = (each) => each.getAttribute("href") ?? each.ariaLabel ?? each.parentElement.id;
  const wanted = identity(element);
  const alike = () => [...main.querySelectorAll("a, button, summary")].filter((each) => identity(each) === wanted);
  const position = alike().indexOf(element);
  return () => alike()[position] ?? alike()[0];
}

// Keeps the keyboard's place, and keeps what is on screen where it is.
function keepingPlace(change) {
  const focused = document.activeElement;
  const findFocused = focused !== main && main.contains(focused) ? counterpart(focused) : null;
  const isOnScreen = (each) => each.getBoundingClientRect().top >= 0 && each.checkVisibility();
  const first = scrollY ? [...main.querySelectorAll("a, button, summary")].find(isOnScreen) : null;
  const [findFirst, top] = first ? [counterpart(first), first.getBoundingClientRect().top] : [];
  const sideways = [...main.querySelectorAll(".card")].map((each) => each.scrollLeft);
  change();
  main.querySelectorAll(".card").forEach((each, index) => sideways[index] && (each.scrollLeft = sideways[index]));
  if (findFocused && !focused.isConnected) (findFocused() ?? main).focus({ preventScroll: true });
  // One that has moved further than a screen is in another section now, and is not followed there.
  const moved = (findFirst?.()?.getBoundingClientRect().top ?? top) - top;
  if (Math.abs(moved) < innerHeight) scrollBy(0, moved);
}

// Also while the tab is hidden, since its title has the notices.
async function keepRefreshing() {
  await refresh({ mayWait: true });
  setTimeout(keepRefreshing, REFRESH_MS);
}

let typing;
search.addEventListener("input", () => {
  const query = search.value ? `?${new URLSearchParams({ q: search.value })}` : "";
  for (const each of document.querySelectorAll("header nav a")) each.href = each.pathname + query;
  if (search.form.getAttribute("action") !== location.pathname) return;
  clearTimeout(typing);
  typing = setTimeout(() => {
    // A new search looks at everything, without the filter of an earlier link.
    history.replaceState(null, "", location.pathname + query);
    refresh();
  }, TYPING_MS);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.closest("input, dialog") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.focus();
    search.select();
  }
});

main.addEventListener("click", async (event) => {
  const button = event.target.closest(".command button");
  if (!button) return;
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(code);
    button.textContent = "Selected";
  }
  document.getElementById("announcement").textContent = `${button.textContent} ${code.textContent}`;
  setTimeout(() => (button.textContent = "Copy"), REFRESH_MS);
});

setTimeout(keepRefreshing, REFRESH_MS);
