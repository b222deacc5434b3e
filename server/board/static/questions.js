// Question cards. A click must land on the card that was read, so a closed card stays where it is, a new one goes
// last, and a card that has just appeared or moved ignores clicks.

const LOCK_MS = 1000;
const layouts = new WeakMap(); // card -> { top, timer }

const getOpenCards = () => [...document.querySelectorAll(".question:not([data-outcome])")];

function setLocked(card, isLocked) {
  for (const button of card.querySelectorAll(".choices button")) button.ariaDisabled = isLocked ? "true" : null;
}

function getTop(card) {
  return card.getBoundingClientRect().top + scrollY;
}

function lockMovedCards() {
  for (const [card, top] of getOpenCards().map((card) => [card, getTop(card)])) {
    const previous = layouts.get(card);
    if (previous && Math.abs(top - previous.top) < 1) continue;
    clearTimeout(previous?.timer);
    setLocked(card, true);
    layouts.set(card, { top, timer: setTimeout(setLocked, LOCK_MS, card, false) });
  }
}

// The outcome covers the form, so the card's height does not change. A draft stays visible.
export function closeCard(card, { kind, text }) {
  const field = card.querySelector("textarea");
  if (card.contains(document.activeElement) && !field.value) card.focus({ preventScroll: true });
  card.dataset.outcome = kind;
  card.ariaLabel = "Closed question";
  card.classList.toggle("has-draft", Boolean(field.value));
  field.readOnly = true;
  field.ariaLabel = "Your draft";
  card.querySelector("[data-transient]")?.remove();
  card.querySelector(".outcome").textContent = text;
}

async function fetchOutcome(card) {
  const response = await fetch(card.dataset.outcomeUrl, { headers: { Accept: "application/json" } });
  if (response.status === 404) return { kind: "closed", text: "Withdrawn: the task was deleted" };
  return response.ok ? response.json() : null;
}

// Adds the cards that are new in `page`, and closes those that it no longer has.
export async function syncCards(page) {
  const missing = getOpenCards().filter((card) => !page.getElementById(card.id));
  const added = [...page.querySelectorAll(".question")].filter((card) => !document.getElementById(card.id));
  document.querySelector("#questions")?.append(...added);
  lockMovedCards();
  const updates = missing.map(async (card) => {
    const outcome = await fetchOutcome(card);
    if (outcome && !card.dataset.outcome) closeCard(card, outcome);
  });
  await Promise.all(updates);
}

// After a click on one of the board's own pages, a second click may be on its way.
if (!document.referrer.startsWith(location.origin)) {
  for (const card of getOpenCards()) layouts.set(card, { top: getTop(card) });
}
lockMovedCards();
const observer = new ResizeObserver(lockMovedCards);
for (const element of document.querySelectorAll("body, .top, main > *, #questions")) observer.observe(element);
