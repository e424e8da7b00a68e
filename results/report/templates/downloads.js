// Downloads a table or a figure with the current filters and sort order.

// This mirrors `Layout.render` in formats.py, which writes the files beside the page.
function renderLayout(layout, rows, columns) {
  const labels = columns.filter((column) => column < layout.label_column_count);
  const blocks = [[...labels]];
  for (const column of columns.slice(labels.length)) {
    const width = [...blocks.at(-1), column].reduce((sum, index) => sum + (layout.widths[index] ?? 0), 0);
    if (width > 1 && blocks.at(-1).length > labels.length) blocks.push([...labels]);
    blocks.at(-1).push(column);
  }
  const size = layout.rows_per_page ? Math.max(1, Math.floor(layout.rows_per_page / blocks.length) - 4) : Infinity;
  const pages = [];
  for (let first = 0; first < (rows.length || 1); first += size) {
    const lines = [...layout.head, ...rows.slice(first, first + size).map((row) => layout.body[row])];
    const renderBlock = (block) => lines.map(([start, texts, separator, end]) => start + block.map((index) => texts[index]).join(separator) + end);
    pages.push(blocks.map((block) => renderBlock(block).join("") + layout.block_end).join(""));
  }
  return layout.start + pages.join(layout.page_break) + layout.end;
}

async function exportTable(block, extension) {
  const bytes = Uint8Array.from(atob(block.dataset.payload), (character) => character.charCodeAt(0));
  const payload = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  const rows = queryAll("tbody tr:not([hidden])", block);
  const indices = rows.map((row) => row.originalIndex);
  if (extension === "sql") return payload.sql;
  if (extension === "csv") {
    const ids = rows.flatMap((row) => queryAll("td[data-cell]:not([hidden])", row).map((entry) => entry.dataset.cell));
    const records = payload.cells ? [...new Set(ids)].map((id) => payload.cells.indexOf(id)) : indices;
    return payload.csv[0] + records.map((index) => payload.csv[index + 1]).join("");
  }
  if (extension === "html") {
    const copy = block.cloneNode(true);
    for (const child of queryAll("[hidden], .tools", copy)) child.remove();
    for (const button of queryAll("button", copy)) button.replaceWith(...button.childNodes);
    return `<meta charset="utf-8">${copy.innerHTML}`;
  }
  return renderLayout(payload[extension], indices, queryAll("th[scope=col]:not([hidden])", block).map((heading) => heading.cellIndex));
}

async function exportFigure(figure, extension) {
  const visible = figure.querySelector(".drawing:not([hidden]) svg") ?? figure.querySelector("svg");
  const { width, height } = visible.viewBox.baseVal;
  const svg = visible.cloneNode(true);
  svg.setAttribute("height", `${height}pt`);
  const text = new XMLSerializer().serializeToString(svg);
  if (extension === "svg") return text;
  const image = Object.assign(new Image(), { src: `data:image/svg+xml,${encodeURIComponent(text)}` });
  await image.decode();
  const canvas = new OffscreenCanvas(4 * width, 4 * height);
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob();
}

for (const button of queryAll("[data-download]")) {
  button.addEventListener("click", async () => {
    const [owner, extension] = [button.closest("[data-name]"), button.dataset.download];
    const content = await (owner.matches("figure") ? exportFigure : exportTable)(owner, extension);
    const href = URL.createObjectURL(new Blob([content]));
    Object.assign(createElement("a"), { href, download: `${owner.dataset.name}.${extension}` }).click();
  });
}
