// The dialog that shows the trials, settings and data of the cell behind a score.
const cells = new Map();
for (const task of JSON.parse(document.getElementById("details").textContent)) {
  for (const [id, cell] of Object.entries(task.cells)) cells.set(id, { ...cell, task });
}
const dialog = document.querySelector("dialog");
const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];

function createElement(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

function showCellDialog(entry) {
  const { task, label, testSet, facts, trials } = cells.get(entry.dataset.cell);
  const heading = entry.closest("table").tHead.lastElementChild.cells[entry.cellIndex];
  const metric = heading.dataset.metric ?? entry.parentElement.dataset.metric ?? task.metric;
  const createRow = (tag, texts) =>
    createElement("tr", ...texts.map((text, index) => createElement(tag, task.columns[index] === metric ? createElement("mark", text) : text)));
  const setContent = (id, ...children) => document.getElementById(id).replaceChildren(...children);
  setContent("cell-title", `${label} on ${testSet}`);
  setContent("cell-score", `${heading.textContent}: `, createElement("strong", entry.textContent));
  setContent("cell-trials", createElement("thead", createRow("th", task.columns)), createElement("tbody", ...trials.map((texts) => createRow("td", texts))));
  setContent("cell-query", `rotbench query DIR "SELECT avg(${metric}), ci95(${metric}) FROM trials WHERE cell_id = '${entry.dataset.cell}'"`);
  setContent("cell-facts", ...task.keys.flatMap((key, index) => (facts[index] ? [createElement("dt", key), createElement("dd", facts[index])] : [])));
  dialog.showModal();
}

// The content fills the dialog, so only an event on the backdrop has the dialog as its target.
dialog.addEventListener("pointerdown", (event) => event.target === dialog && dialog.close());
