"use strict";
// Users' text is only ever read from attributes and written to textContent.
const tip = document.getElementById("tip");

function describe(event) {
  const node = event.target.closest?.(".node, .job");
  if (event.type === "focusin" && event.target.matches(".panel")) return; // as by a click on a job
  tip.hidden = !node;
  if (!node) return;
  tip.textContent = node.getAttribute("aria-label");
  const box = node.getBoundingClientRect();
  const { clientWidth, clientHeight } = document.documentElement;
  const fitsBelow = box.bottom + tip.offsetHeight + 8 < clientHeight;
  tip.style.left = `${Math.max(4, Math.min(box.left, clientWidth - tip.offsetWidth - 4))}px`;
  tip.style.top = `${fitsBelow ? box.bottom + 6 : box.top - tip.offsetHeight - 6}px`;
}
document.addEventListener("mouseover", describe);
document.addEventListener("focusin", describe);
document.addEventListener("scroll", () => (tip.hidden = true), true);

for (const map of document.querySelectorAll(".map")) {
  const nodes = [...map.querySelectorAll(".node")];
  const search = map.querySelector("input");
  const buttons = [...map.querySelectorAll("button")];

  // With no test, every node is shown again.
  const light = (test, pressed) => {
    const lit = new Set(test ? nodes.filter(test) : []);
    for (const node of nodes) node.classList.toggle("lit", lit.has(node));
    for (const button of buttons) button.setAttribute("aria-pressed", button === pressed);
    map.classList.toggle("searching", Boolean(test));
    map.querySelector("output").textContent = test ? `${lit.size} of ${nodes.length} nodes` : "";
    return [...lit];
  };

  search.addEventListener("input", () => {
    const text = search.value.trim().toLowerCase();
    light(text && ((node) => node.getAttribute("aria-label").toLowerCase().includes(text)));
  });
  for (const button of buttons) {
    button.addEventListener("click", () => {
      search.value = "";
      if (button.getAttribute("aria-pressed") === "true") return light();
      const lit = light((node) => node.matches(`[data-gangs~="${button.dataset.gang}"]`), button);
      lit[0]?.scrollIntoView({ block: "nearest" });
    });
  }
}

for (const timetable of document.querySelectorAll(".timetable")) {
  const jobs = [...timetable.querySelectorAll(".job")];
  const search = timetable.querySelector("input");
  const buttons = [...timetable.querySelectorAll("button")];

  search.addEventListener("input", () => {
    const text = search.value.trim().toLowerCase();
    const words = (job) => `${job.getAttribute("aria-label")} ${job.dataset.nodes ?? ""}`.toLowerCase();
    for (const job of jobs) job.hidden = !words(job).includes(text);
    const shown = jobs.filter((job) => !job.hidden).length;
    timetable.querySelector("output").textContent = text ? `${shown} of ${jobs.length} jobs` : "";
  });
  for (const button of buttons) {
    button.addEventListener("click", () => {
      const { span } = button.dataset;
      timetable.style.setProperty("--span", span);
      for (const other of buttons) other.setAttribute("aria-pressed", other === button);
      for (const axis of timetable.querySelectorAll(".axis .track")) axis.hidden = axis.dataset.span !== span;
    });
  }
}
