// Keeps the page current: on each server-sent event, the page is fetched again and morphed.

import { Idiomorph } from "./idiomorph.esm.js"; // 0.8.0, unmodified
import { syncCards } from "./questions.js";

const relativeTimeFormat = new Intl.RelativeTimeFormat("en", { style: "short" });
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const REFRESH_DELAY_MS = 100; // between fetches, while changes keep coming
const RECONNECT_DELAY_MS = 2000;

// A refresh keeps what the server does not know: typed text, open details, busy forms and errors that board.js added.
const MORPH_OPTIONS = {
  callbacks: {
    beforeNodeMorphed: (node) => !node.matches?.("[data-keep]"),
    beforeNodeRemoved: (node) => !node.matches?.("[data-added]"),
    beforeAttributeUpdated: (name, element, mutation) =>
      name === "value"
        ? !element.matches("textarea, input:not([type=hidden])")
        : !(mutation === "remove" && (name === "open" || name === "aria-busy")),
  },
};

let eventSource = null;
let isFetching = false;
let isStale = false;
let submissionCount = 0;
let streamedText = []; // code points, which is what the server's offsets count

export function localizeTimes(root) {
  for (const time of root.querySelectorAll("time[datetime]")) {
    const date = new Date(time.dateTime);
    const seconds = (date - Date.now()) / 1000;
    const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
    time.title = date.toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
    if (time.hasAttribute("data-exact")) time.textContent = date.toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    else if (unit) time.textContent = relativeTimeFormat.format(Math.round(seconds / size), unit);
    else time.textContent = seconds > 2 ? "in under a minute" : "just now";
  }
}

function showStreamedText() {
  const element = document.querySelector(".typing");
  if (element) element.textContent = streamedText.join("");
}

// A form may delete what the page shows. A reload for that would cancel the navigation that follows the form.
export function suspendReload() {
  submissionCount++;
  return () => submissionCount--;
}

export async function refreshPage() {
  isStale = true;
  if (isFetching) return;
  isFetching = true;
  try {
    while (isStale) {
      isStale = false;
      const url = location.href;
      const response = await fetch(url);
      if (response.redirected || response.status === 404) return submissionCount || location.reload();
      if (!response.ok) throw new Error(response.statusText);
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      if (url !== location.href) continue;
      localizeTimes(page);
      document.title = page.title;
      for (const selector of ["#tabs", "main"]) {
        Idiomorph.morph(document.querySelector(selector), page.querySelector(selector), MORPH_OPTIONS);
      }
      showStreamedText();
      await syncCards(page);
      await new Promise((resolve) => setTimeout(resolve, REFRESH_DELAY_MS));
    }
  } catch {
    reconnect();
  } finally {
    isFetching = false;
  }
}

function reconnect() {
  eventSource?.close();
  document.querySelector("#offline").hidden = false;
  setTimeout(connectEvents, RECONNECT_DELAY_MS);
}

// Browsers allow six connections to a server, so a hidden tab closes its own.
export function connectEvents() {
  eventSource?.close();
  if (document.hidden || !document.body.dataset.live) return;
  eventSource = new EventSource(document.body.dataset.live);
  eventSource.onopen = () => {
    document.querySelector("#offline").hidden = true;
    streamedText = [];
  };
  eventSource.onerror = () => {
    if (eventSource.readyState === EventSource.CLOSED) refreshPage(); // rejected: perhaps signed out
    reconnect();
  };
  eventSource.addEventListener("status", refreshPage);
  eventSource.addEventListener("message", () => {
    streamedText = [];
    refreshPage();
  });
  eventSource.addEventListener("text", (event) => {
    const { offset, text } = JSON.parse(event.data);
    streamedText = [...streamedText.slice(0, offset), ...text];
    showStreamedText();
  });
}
