// Lists the layers in a table that sorts by any column. It shows one page of rows, however large the model is.
const ROWS_ON_A_PAGE = 100;
const listing = { rows: layers, start: 0, column: null, direction: 1 };
const headings = [...byId("layers").querySelectorAll("th")];

// A numeric column sorts by the node's field of that name, and shows its text field where it has one.
function cellOf(node, { key, numeric }) {
  if (key === "name") return element("td", "name", link(node));
  if (key === "became") return element("td", "name", ...breakable(node.became ?? ""));
  const text = node[`${key}Text`] ?? node[key]?.toLocaleString("en") ?? "";
  return element("td", numeric === undefined ? "" : "number", text);
}

function rowOf(node) {
  const cells = headings.map(({ dataset }) => cellOf(node, dataset));
  const row = element("tr", node === selected ? "selected" : "", ...cells);
  row.addEventListener("click", () => select(node));
  return row;
}

function drawTable(start) {
  const end = Math.min(start + ROWS_ON_A_PAGE, layers.length);
  listing.start = start;
  byId("layers").tBodies[0].replaceChildren(...listing.rows.slice(start, end).map(rowOf));
  byId("layer-frame").scrollTop = 0;
  byId("pages").hidden = layers.length <= ROWS_ON_A_PAGE;
  byId("page-range").textContent = `${start + 1} to ${end} of ${layers.length.toLocaleString("en")}`;
  byId("previous-page").disabled = start === 0;
  byId("next-page").disabled = end === layers.length;
}

// Numbers start with the largest. A third click brings back the order in which the layers run.
function sortBy(heading) {
  const { key, numeric } = heading.dataset;
  const first = numeric === undefined ? 1 : -1;
  const direction = listing.column !== heading ? first : listing.direction === first ? -first : 0;
  const compare = numeric === undefined ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => a - b;
  const known = layers.filter(node => node[key] !== undefined).sort((a, b) => direction * compare(a[key], b[key]));
  listing.column?.removeAttribute("aria-sort");
  listing.rows = direction ? [...known, ...layers.filter(node => node[key] === undefined)] : layers;
  Object.assign(listing, { column: direction ? heading : null, direction });
  listing.column?.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  drawTable(0);
}

function showInTable(item) {
  const place = listing.rows.indexOf(item);
  const start = place - place % ROWS_ON_A_PAGE;
  byId("layers").querySelector("tr.selected")?.classList.remove("selected");
  if (place < 0) return;
  if (start !== listing.start) drawTable(start);
  const [row, scroller] = [byId("layers").tBodies[0].rows[place - start], byId("layer-frame")];
  row.classList.add("selected");
  const highest = row.offsetTop - byId("layers").tHead.offsetHeight;
  scroller.scrollTop = clamp(scroller.scrollTop, row.offsetTop + row.offsetHeight - scroller.clientHeight, highest);
}

selectionListeners.push(showInTable);
for (const heading of headings) heading.firstChild.addEventListener("click", () => sortBy(heading));
byId("previous-page").addEventListener("click", () => drawTable(listing.start - ROWS_ON_A_PAGE));
byId("next-page").addEventListener("click", () => drawTable(listing.start + ROWS_ON_A_PAGE));
drawTable(0);
