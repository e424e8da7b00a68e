// The filters for methods, test sets and metric, which apply to every table and figure.
const form = document.getElementById("filters");

function readFilters() {
  const data = new FormData(form);
  const [methods, tests] = ["methods", "tests"].map((key) => new Set(data.getAll(key)));
  return {
    methods,
    tests,
    metric: data.get("metric"),
    hasMethod: (name) => !methods.size || methods.has(name),
    hasTest: (name) => !tests.size || tests.has(name),
  };
}

// Rows, columns and examples are filtered by the cells that their entries refer to.
const getCells = (entries) => entries.flatMap((entry) => cells.get(entry.dataset.cell) ?? []);
const hasAnyTest = (itemCells, filters) => !itemCells.length || itemCells.some((cell) => filters.hasTest(cell.testSet));
function matchesFilters(item, itemCells, filters) {
  if ("extra" in item.dataset && !filters.methods.size) return false;
  return itemCells.every((cell) => filters.hasMethod(cell.method)) && hasAnyTest(itemCells, filters);
}

function filterTable(block, filters) {
  const table = block.querySelector("table");
  const rows = [...table.tBodies[0].rows];
  const headings = [...table.tHead.lastElementChild.cells];
  const available = new Set([...headings, ...rows].map((item) => item.dataset.metric));
  const metrics = available.has(filters.metric) ? [filters.metric] : filters.metric === "*" ? [] : JSON.parse(table.dataset.main);
  const hasMetric = ({ dataset }) => !dataset.metric || !metrics.length || metrics.includes(dataset.metric);
  for (const row of rows) row.hidden = !(hasMetric(row) && matchesFilters(row, getCells([...row.cells]), filters));
  headings.forEach((heading, index) => {
    const entries = rows.map((row) => row.cells[index]);
    const hidden = !(hasMetric(heading) && hasAnyTest(getCells(entries), filters));
    if (hidden !== heading.hidden) for (const entry of [heading, ...entries]) entry.hidden = hidden;
  });
  for (const group of queryAll("th[data-columns]", table)) {
    const size = headings.splice(0, group.dataset.columns).filter((heading) => !heading.hidden).length;
    Object.assign(group, { colSpan: size || 1, hidden: !size });
  }
  const entries = queryAll("tr:not([hidden]) td[data-cell]:not([hidden])", table);
  for (const entry of queryAll("td[tabindex]", table)) entry.removeAttribute("tabindex");
  entries[0]?.setAttribute("tabindex", 0);
  table.hidden = !entries.length && !!table.querySelector("td[data-cell]");
  block.querySelector(".empty").hidden = !table.hidden;
}

// Moves the visible slots of a type (row or panel) to the positions of the first slots.
// Returns the last anchor, and the last anchor that a visible slot now occupies.
function closeGaps(svg, slotType) {
  const anchors = new Map(queryAll(`[data-anchor^="${slotType} "]`, svg).reverse().map((anchor) => [anchor.dataset.anchor, anchor]));
  const ordered = Array.from(anchors, (_, index) => anchors.get(`${slotType} ${index}`));
  const visible = ordered.filter((anchor) => !anchor.closest("[data-slot]").hasAttribute("display"));
  const isOneColumn = ordered.every(({ box }, index) => !index || box.y > ordered[index - 1].box.y);
  visible.forEach((anchor, index) => {
    const [from, to] = [anchor.box, ordered[index].box];
    const shift = `translate(${isOneColumn ? 0 : to.x - from.x} ${to.y - from.y})`;
    for (const group of queryAll(`[data-slot="${anchor.dataset.anchor}"]`, svg)) group.setAttribute("transform", shift);
  });
  return [ordered.at(-1), ordered[visible.length - 1]];
}

function filterFigure(figure, filters) {
  const drawings = queryAll(".drawing", figure);
  const selected = drawings.find((drawing) => drawing.dataset.metric === filters.metric) ?? drawings[0];
  for (const drawing of drawings) drawing.hidden = drawing !== selected;
  const svg = selected.querySelector("svg");
  // The geometry is measured once, before any element is hidden.
  svg.fullHeight ??= svg.viewBox.baseVal.height;
  for (const anchor of queryAll("[data-anchor]", svg)) anchor.box ??= anchor.getBBox();
  const isEmpty = [["method", filters.hasMethod], ["test", filters.hasTest]].map(([key, isSelected]) => {
    const groups = queryAll(`[data-${key}]`, svg);
    for (const group of groups) {
      if (isSelected(group.dataset[key])) group.removeAttribute("display");
      else group.setAttribute("display", "none");
    }
    return groups.length && groups.every((group) => group.hasAttribute("display"));
  });
  closeGaps(svg, "row");
  const [last, lastVisible] = closeGaps(svg, "panel");
  if (lastVisible) svg.viewBox.baseVal.height = svg.fullHeight - (last.box.y - lastVisible.box.y);
  selected.hidden = isEmpty.some(Boolean);
  figure.querySelector(".empty").hidden = !selected.hidden;
}

function applyFilters() {
  const filters = readFilters();
  for (const count of queryAll("[data-count]")) count.textContent = filters[count.dataset.count].size || "all";
  form.querySelector("[type=reset]").hidden = !(filters.methods.size || filters.tests.size || filters.metric);
  for (const block of queryAll(".table-block")) filterTable(block, filters);
  for (const figure of queryAll("figure[data-name]")) filterFigure(figure, filters);
  for (const example of queryAll(".example")) example.hidden = !matchesFilters(example, getCells([example]), filters);
}

form.addEventListener("change", ({ target }) => {
  if (target.id !== "jump") return applyFilters();
  document.getElementById(target.value)?.scrollIntoView();
  target.value = "";
});
form.addEventListener("reset", () => setTimeout(applyFilters));
// After back navigation, the browser restores the form only once the page has loaded.
addEventListener("pageshow", () => setTimeout(applyFilters));
addEventListener("pointerdown", ({ target }) => {
  for (const picker of queryAll(".picker")) if (!picker.contains(target)) picker.open = false;
});
