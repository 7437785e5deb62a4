// The entry point: episode sources, routing by URL fragment, and polling for live updates.
const POLL_INTERVAL_MS = 1500;
const dialog = queryOne("#episode");
let data, browsers, currentLetter, embeddedDetails;

async function fetchJson(path, query) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`);
  if (!response.ok) throw new Error((await response.json()).detail);
  return response.json();
}

const containsText = (value, text) =>
  typeof value === "string" ? value.toLowerCase().includes(text) : Object.values(value ?? {}).some((item) => containsText(item, text));

const getEmbeddedDetails = () => (embeddedDetails ??= JSON.parse(queryOne("#details").textContent));
const embeddedSource = {
  getEpisode: async (key) => getEmbeddedDetails()[key],
  search: async (run, text) => data.runs[run].episodes.map((entry) => entry.key).filter((key) => containsText(getEmbeddedDetails()[key], text)),
};
const serverSource = {
  getEpisode: (key) => fetchJson("episode", { key }),
  search: (run, text) => fetchJson("search", { run, text }),
};
const source = queryOne("#details") ? embeddedSource : serverSource;

// A chart is drawn when its run is first shown, because Plotly cannot measure a hidden element.
const chartObserver = new IntersectionObserver((changes) => {
  for (const { target } of changes.filter((change) => change.isIntersecting)) {
    chartObserver.unobserve(target);
    const figure = JSON.parse(target.nextElementSibling.textContent);
    Plotly.newPlot(target, figure.data, figure.layout, { displayModeBar: false, responsive: true });
  }
}, { rootMargin: "100000px" });

const observeCharts = () => queryAll(".chart").forEach((chart) => chartObserver.observe(chart));

function showRun(letter) {
  currentLetter = letter;
  for (const section of queryAll(".run")) section.hidden = section.dataset.run !== letter;
  for (const tab of queryAll("[data-tab]")) tab.setAttribute("aria-current", tab.dataset.tab === letter);
  browsers[letter] ??= new EpisodeBrowser(queryOne(".run:not([hidden]) .browser"), data.runs[letter], (text) => source.search(letter, text));
}

async function handleFragment() {
  const fragment = location.hash;
  const parameters = new URLSearchParams(fragment.slice(1));
  const hasKnownRun = Object.hasOwn(data.runs, parameters.get("run"));
  showRun(hasKnownRun ? parameters.get("run") : currentLetter);
  const run = data.runs[currentLetter];
  const entry = run.episodes.find((candidate) =>
    candidate.task === parameters.get("task") && String(new URLSearchParams(candidate.key)) === String(parameters));
  if (!entry) {
    if (dialog.open) dialog.close();
    else if (parameters.has("outcome")) browsers[currentLetter].setFilters({ outcome: parameters.get("outcome") });
    else if (hasKnownRun) queryOne(".tabs")?.scrollIntoView();
    return;
  }
  const detail = await source.getEpisode(entry.key);
  if (fragment !== location.hash) return;
  dialog.replaceChildren(...renderEpisode(run, entry, detail, browsers[currentLetter].getNeighbours(entry)));
  if (dialog.open) queryOne("[data-close]").focus();
  else dialog.showModal();
}

function closeEpisode() {
  history.replaceState(null, "", `#run=${currentLetter}`);
  dialog.close();
}

function downloadExport(name) {
  const url = URL.createObjectURL(new Blob([data.exports[name]], { type: "text/plain;charset=utf-8" }));
  createElement("a", { href: url, download: name }).click();
}

function loadPageData() {
  data = JSON.parse(queryOne("#data").textContent);
  browsers = {};
  showRun(currentLetter ?? Object.keys(data.runs)[0]);
}

// `markup` is safe to insert: the server's templates escape all text. Filters, focus and scrolling are kept.
function replaceContent(markup) {
  const values = queryAll(".filters [id]").map((field) => [field.id, field.value]);
  const openStates = queryAll("main details[id]").map((details) => [details.id, details.open]);
  const offsets = queryAll(".grid").map((grid) => grid.scrollTop);
  const focused = document.activeElement;
  const scrollOffset = scrollY;
  chartObserver.disconnect();
  queryAll(".js-plotly-plot").forEach((chart) => Plotly.purge(chart));
  queryOne("main").innerHTML = markup;
  for (const [id, value] of values) document.getElementById(id).value = value;
  for (const [id, open] of openStates) document.getElementById(id)?.toggleAttribute("open", open);
  loadPageData();
  observeCharts();
  queryAll(".grid").forEach((grid, index) => grid.scrollTo(0, offsets[index]));
  const focusTarget = document.getElementById(focused.id) ?? queryAll("main a").find((link) => link.href === focused.href);
  if (!dialog.open) focusTarget?.focus({ preventScroll: true });
  scrollTo(0, scrollOffset);
}

async function pollForUpdates() {
  try {
    const markup = await fetchJson("content", { since: data.version });
    if (markup) replaceContent(markup);
    queryOne("#status").textContent = "● Live";
  } catch (error) {
    queryOne("#status").textContent = `Not updating: ${error.message}`;
  }
  setTimeout(pollForUpdates, POLL_INTERVAL_MS);
}

document.addEventListener("click", ({ target }) => {
  const action = target.closest("button")?.dataset ?? {};
  if (action.export) downloadExport(action.export);
  else if (action.outcome || action.cause) browsers[currentLetter].setFilters(action);
  else if ("jump" in action) queryOne(".conversation .wrong", dialog)?.scrollIntoView({ block: "center" });
  else if ("close" in action || target === dialog) closeEpisode();
  else if (target.closest("a")?.href === location.href) handleFragment();
});
dialog.addEventListener("cancel", closeEpisode);
addEventListener("hashchange", handleFragment);
loadPageData();
handleFragment();
addEventListener("DOMContentLoaded", () => {
  observeCharts();
  if (source === serverSource) setTimeout(pollForUpdates, POLL_INTERVAL_MS);
});
