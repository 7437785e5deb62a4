// A run's grid and list of episodes, with their filters.
const INITIAL_LIST_SIZE = 8;
const LIST_PAGE_SIZE = 50;
const MAX_PLANNED_CELLS = 20000;
const MAX_EAGER_LAYOUT_CELLS = 1200;
const OUTCOME_ORDER = ["failed", "unscored", "passed"];

class EpisodeBrowser {
  // `search(text)` resolves to the keys of the episodes whose transcripts contain `text`.
  constructor(root, run, search) {
    Object.assign(this, { root, run, search, cells: new Map(), matches: [], latestFilterId: 0 });
    this.renderGrid();
    root.addEventListener("input", () => this.applyFilters());
    queryOne(".grid", root).addEventListener("keydown", (event) => this.moveFocus(event));
    this.applyFilters();
  }

  getFilterInput(name) {
    return queryOne(`[name=${name}]`, this.root);
  }

  createCell(entry) {
    const label = `Task ${entry.task}, trial ${entry.trial}: ${entry.outcome}${entry.cause ? `, ${humanize(entry.cause)}` : ""}`;
    const attributes = { href: `#${entry.key}`, title: label, "aria-label": label, tabindex: -1 };
    const cell = createElement(`a.cell.${entry.outcome}${entry.faults ? ".faulty" : ""}`, attributes);
    this.cells.set(entry, cell);
    return cell;
  }

  renderGrid() {
    const { tasks, trials, episodes } = this.run;
    const byTask = Map.groupBy(episodes, (entry) => entry.task);
    const minCellCount = tasks.length * trials <= MAX_PLANNED_CELLS ? trials : 0;
    const tiles = document.createDocumentFragment();
    for (const task of tasks.toSorted(new Intl.Collator("en", { numeric: true }).compare)) {
      const entries = (byTask.get(task) ?? []).sort((a, b) => a.trial - b.trial);
      const cells = entries.map((entry) => this.createCell(entry));
      const recordedTrials = new Set(entries.map((entry) => entry.trial));
      for (let trial = 0; cells.length < minCellCount; trial++) {
        if (!recordedTrials.has(trial)) cells.splice(trial, 0, createElement("i.cell", { title: "Not run" }));
      }
      const offscreenClass = this.cells.size > MAX_EAGER_LAYOUT_CELLS ? ".offscreen" : "";
      tiles.append(createElement(`div.task${offscreenClass}`, null,
        createElement("span.id", { title: task }, task),
        createElement("span.cells", null, cells)));
    }
    const grid = queryOne(".grid", this.root);
    grid.style.setProperty("--trials", trials);
    grid.style.setProperty("--id", Math.min(24, tasks.reduce((maxLength, task) => Math.max(maxLength, task.length), 1)));
    grid.replaceChildren(tiles);
  }

  // The grid is one tab stop. Left and right move by cell, and up and down by task.
  moveFocus(event) {
    const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const focusedCell = event.target;
    const cells = queryAll("a.cell:not(.dim)", this.root);
    const isVertical = event.key === "ArrowUp" || event.key === "ArrowDown";
    let index = cells.indexOf(focusedCell) + step;
    while (isVertical && cells[index]?.parentNode === focusedCell.parentNode) index += step;
    if (!cells[index]) return;
    focusedCell.tabIndex = -1;
    cells[index].tabIndex = 0;
    cells[index].focus();
  }

  setFilters(values) {
    for (const name of ["text", "outcome", "cause", "faults"]) this.getFilterInput(name).value = values[name] ?? "";
    this.applyFilters();
    this.root.scrollIntoView();
    this.getFilterInput("outcome").focus({ preventScroll: true });
  }

  async applyFilters() {
    const filterId = ++this.latestFilterId;
    const [outcome, cause, faults] = ["outcome", "cause", "faults"].map((name) => this.getFilterInput(name).value);
    const text = this.getFilterInput("text").value.trim().toLowerCase();
    const matchingKeys = text ? new Set(await this.search(text)) : null;
    if (filterId !== this.latestFilterId) return; // A newer call finished or is pending.
    const matchesSearch = (entry) => matchingKeys.has(entry.key)
      || [entry.task, humanize(entry.cause ?? ""), entry.why ?? ""].some((fieldText) => fieldText.toLowerCase().includes(text));
    this.matches = [];
    for (const [entry, cell] of this.cells) {
      const matches = (!outcome || entry.outcome === outcome) && (!cause || entry.cause === cause)
        && (!faults || (faults === "some") === entry.faults > 0) && (!matchingKeys || matchesSearch(entry));
      cell.classList.toggle("dim", !matches);
      cell.tabIndex = matches && !this.matches.length ? 0 : -1;
      if (matches) this.matches.push(entry);
    }
    this.matches.sort((a, b) => OUTCOME_ORDER.indexOf(a.outcome) - OUTCOME_ORDER.indexOf(b.outcome));
    queryOne(".count", this.root).textContent = `${this.matches.length} of ${this.cells.size} episodes`;
    this.renderList(INITIAL_LIST_SIZE);
  }

  renderList(count) {
    const rows = this.matches.slice(0, count).map((entry) =>
      createElement("a.row", { href: `#${entry.key}` },
        createElement("span.name", null, `Task ${entry.task}, trial ${entry.trial}`),
        createElement("span", null, createTag(entry.outcome, humanize(entry.cause ?? entry.outcome))),
        createElement("span.muted", null, entry.why)));
    const list = queryOne(".list", this.root);
    list.replaceChildren(...rows);
    if (this.matches.length <= count) return;
    const moreButton = list.appendChild(createElement("button.link", null, `Show more (${this.matches.length - count} left)`));
    moreButton.addEventListener("click", () => {
      this.renderList(count + LIST_PAGE_SIZE);
      list.children[count].focus();
    });
  }

  getNeighbours(entry) {
    const index = this.matches.indexOf(entry);
    return index < 0 ? [] : [this.matches[index - 1], this.matches[index + 1]];
  }
}
