// Sorting, keyboard navigation and print scaling of tables.
const compareText = new Intl.Collator("en", { numeric: true }).compare;
const PRINT_WIDTH_PX = 700;
const ARROW_KEY_OFFSETS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 };

function sortTable(table, heading) {
  const direction = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  const keyed = [...table.tBodies[0].rows].map((row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, text: cell.textContent, number: Number(cell.dataset.number?.replace("inf", "Infinity")) };
  });
  keyed.sort((a, b) => {
    // A row without a number comes last, in either sort direction.
    if (isNaN(a.number) !== isNaN(b.number)) return isNaN(a.number) ? 1 : -1;
    return direction * (isNaN(a.number) ? compareText(a.text, b.text) : a.number - b.number || 0);
  });
  for (const { row } of keyed) table.tBodies[0].append(row);
}

// A table is one tab stop, and the arrow keys move the focus within it.
function moveFocus(entry, key) {
  const isHorizontal = key === "ArrowLeft" || key === "ArrowRight";
  const line = queryAll("tr:not([hidden]) td[data-cell]:not([hidden])", entry.closest("table")).filter((other) =>
    isHorizontal ? other.parentElement === entry.parentElement : other.cellIndex === entry.cellIndex,
  );
  const next = line[line.indexOf(entry) + ARROW_KEY_OFFSETS[key]] ?? entry;
  entry.removeAttribute("tabindex");
  next.tabIndex = 0;
  next.focus();
}

for (const table of queryAll(".table-block table")) {
  [...table.tBodies[0].rows].forEach((row, index) => (row.originalIndex = index));
  for (const heading of table.tHead.lastElementChild.cells) {
    heading.append(createElement("button", ...heading.childNodes));
    heading.addEventListener("click", () => sortTable(table, heading));
  }
  table.addEventListener("click", ({ target }) => {
    const entry = target.closest("td[data-cell]");
    if (entry && getSelection().isCollapsed) showCellDialog(entry);
  });
  table.addEventListener("keydown", (event) => {
    if (!event.target.matches("td[data-cell]") || !(event.key === "Enter" || event.key in ARROW_KEY_OFFSETS)) return;
    event.preventDefault();
    if (event.key === "Enter") showCellDialog(event.target);
    else moveFocus(event.target, event.key);
  });
}

addEventListener("beforeprint", () => {
  for (const table of queryAll(".table-block table")) {
    table.style.width = "min-content";
    table.style.setProperty("--fit", Math.min(1, PRINT_WIDTH_PX / table.offsetWidth));
    table.style.width = "";
  }
});
