// The buttons. Each opens a dialog that the server fills, and only a browser that has the secret may ask it to.
"use strict";

const FOLLOW_MS = 1000;
const dialog = document.getElementById("dialog");
let findOpener = () => null;
let latestDialog = 0;
let following;

// A fragment reaches no server, and local storage is kept apart by port.
function takeSecret() {
  const given = new URLSearchParams(location.hash.slice(1)).get("secret");
  if (given) {
    localStorage.setItem("secret", given);
    history.replaceState(null, "", location.pathname + location.search);
  }
  document.documentElement.classList.toggle("can-act", Boolean(localStorage.getItem("secret")));
}

function notice(text) {
  const form = document.createElement("form");
  const [title, line, close] = ["h2", "p", "button"].map((each) => form.appendChild(document.createElement(each)));
  Object.assign(title, { id: "dialog-title", textContent: "This didn't work" });
  Object.assign(line, { className: "notice problem", textContent: text });
  Object.assign(close, { type: "button", textContent: "Close", autofocus: true });
  close.dataset.close = "";
  return form;
}

async function ask(url, body) {
  const secret = localStorage.getItem("secret");
  try {
    const headers = { Authorization: `Bearer ${secret}`, "Content-Type": "application/json" };
    const response = await fetch(url, { method: body ? "POST" : "GET", headers, body });
    const text = await response.text();
    if (response.status === 403 && secret === localStorage.getItem("secret")) {
      // It is from an earlier run on the same port.
      localStorage.removeItem("secret");
      takeSecret();
    }
    return response.ok ? new DOMParser().parseFromString(text, "text/html").querySelector("form") : notice(text);
  } catch {
    return notice("updater ui doesn't answer. If you had confirmed, the workload's history says whether it was sent.");
  }
}

async function show(url, body) {
  const request = ++latestDialog;
  const wasOpen = dialog.open;
  clearTimeout(following);
  const form = await ask(url, body);
  if (request !== latestDialog || (wasOpen && !dialog.open)) return;
  const [shown, fresh] = [dialog, form].map((each) => each.querySelector("#dialog-body"));
  if (body || !shown || !fresh) {
    dialog.replaceChildren(form);
    if (!dialog.open) dialog.showModal();
    dialog.querySelector("[autofocus]").focus();
  } else if (!fresh.isEqualNode(shown)) {
    // Only the results change, so the focus stays where it is.
    shown.replaceChildren(...fresh.childNodes);
  }
  if ("follow" in form.dataset) following = setTimeout(() => dialog.open && show(form.dataset.url), FOLLOW_MS);
}

main.addEventListener("click", (event) => {
  const button = event.target.closest("button[data-action]");
  if (!button) return;
  findOpener = counterpart(button);
  show("/actions", button.dataset.action);
});

dialog.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  form.querySelector("[type=submit]").disabled = true;
  form.querySelector("[data-close]").textContent = "Close";
  await show(form.dataset.url, JSON.stringify(Object.fromEntries(new FormData(form))));
  refresh();
});

dialog.addEventListener("click", (event) => event.target.closest("[data-close]") && dialog.close());

// This event comes late, so the next dialog may be open already.
dialog.addEventListener("close", () => dialog.open || (findOpener() ?? main).focus({ preventScroll: true }));

addEventListener("hashchange", takeSecret);
addEventListener("storage", takeSecret);
takeSecret();
