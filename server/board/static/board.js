// Forms, search, the schedule preview and keyboard shortcuts. Every page also works without JavaScript.

import { connectEvents, localizeTimes, refreshPage, suspendReload } from "./live.js";
import { closeCard } from "./questions.js";

function showError(form, message) {
  const element = Object.assign(document.createElement("p"), { className: "problem", role: "alert", textContent: message });
  element.dataset.added = "";
  (form.isConnected ? form.closest("[data-problems]") ?? form : document.querySelector("main")).append(element);
  if (!form.closest(".question")) element.scrollIntoView({ block: "nearest" }); // scrolling would move the cards
  return element;
}

// Sent by fetch, so that an error appears beside the form and what was typed stays in it.
async function submitForm(form, submitter) {
  const data = new FormData(form, submitter);
  const body = form.enctype === "multipart/form-data" ? data : new URLSearchParams(data);
  // Removing another card's error would move the cards below it.
  const scope = form.closest(".question") ?? document;
  for (const element of scope.querySelectorAll("[data-added]")) element.remove();
  form.ariaBusy = "true";
  const resumeReload = suspendReload();
  try {
    const response = await fetch(form.action, { method: "POST", body, headers: { Accept: "application/json" } });
    const result = await response.json();
    if (!response.ok) showError(form, result.error.message);
    else if (result.location !== location.pathname || !document.body.dataset.live) return location.assign(result.location);
    else {
      form.reset();
      if (form.elements.form_id) form.elements.form_id.value = crypto.getRandomValues(new Uint32Array(4)).join("-");
      if (result.outcome) closeCard(scope, result.outcome);
    }
  } catch {
    showError(form, "The server did not answer. Check that it is running, then try again.").dataset.transient = "";
  } finally {
    form.ariaBusy = null;
  }
  resumeReload();
  if (document.body.dataset.live) refreshPage();
}

// A page restored from the back-forward cache has stale cards and a used form_id.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.ariaBusy || event.submitter?.ariaDisabled || form.closest("[data-outcome]")) return;
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
  submitForm(form, event.submitter);
});

let latestPreviewId = 0;
async function updatePreview(form) {
  const previewId = ++latestPreviewId;
  const fields = [...new FormData(form)].filter(([name]) => /^(schedule_id|(initial_)?(rrule|timezone|dtstart))$/.test(name));
  const response = await fetch(`${form.dataset.preview}?${new URLSearchParams(fields)}`);
  const html = await response.text();
  if (previewId !== latestPreviewId || !response.ok || response.redirected) return;
  const container = document.querySelector("#preview");
  container.innerHTML = html; // rendered and escaped by the server
  localizeTimes(container);
}

function updateSearch(form) {
  const filled = [...new FormData(form)].filter(([, value]) => value.trim());
  history.replaceState(null, "", filled.length ? `/?${new URLSearchParams(filled)}` : "/");
  refreshPage();
}

let debounceTimer;
document.addEventListener("input", ({ target }) => {
  clearTimeout(debounceTimer);
  if (target.form?.role === "search") debounceTimer = setTimeout(updateSearch, 150, target.form);
  else if (target.form?.dataset.preview) debounceTimer = setTimeout(updatePreview, 150, target.form);
});

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  // The second half of a double click could land on the next question's button.
  if (button && event.detail > 1) event.preventDefault();
  if (button?.dataset.rule) {
    button.form.elements.rrule.value = button.dataset.rule;
    updatePreview(button.form);
  }
});

document.addEventListener("keydown", (event) => {
  const modified = event.ctrlKey || event.metaKey;
  if (event.target.matches("input, textarea, select")) {
    if (event.key === "Enter" && modified) event.target.form?.requestSubmit();
  } else if (!modified && !event.altKey) {
    const field = document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
    if (field) event.preventDefault();
    field?.focus();
  }
});

document.querySelector("#zones")?.append(...Intl.supportedValuesOf("timeZone").map((name) => new Option(name)));
const timezoneInput = document.querySelector("[data-local-zone]");
if (timezoneInput) {
  timezoneInput.value = Intl.DateTimeFormat().resolvedOptions().timeZone;
  if (timezoneInput.form.dataset.preview) updatePreview(timezoneInput.form);
}

localizeTimes(document);
setInterval(localizeTimes, 20_000, document);
connectEvents();
document.addEventListener("visibilitychange", connectEvents);
