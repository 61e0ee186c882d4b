// Each group comes with a layout of its children as closed boxes. Opening one stretches the rows and columns that it
// covers, so the rest keeps its arrangement. A model's text enters the page only as textContent.
const root = JSON.parse(document.getElementById("graph-data").textContent);
const [graph, facts, search, found] = ["graph", "facts", "search", "found"].map(id => document.getElementById(id));
const MARGIN = 12;
const leaves = [];
let selected = null;

function adopt(item, parent) {
  item.parent = parent;
  if (item.children) item.children.forEach(child => adopt(child, item));
  else leaves.push(item);
}

function element(name, className = "", text = "") {
  return Object.assign(document.createElement(name), { className, textContent: text });
}

function shape(name, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  return made;
}

// From a place in the closed layout to the place along that axis once the open children have their room.
function stretching(group, axis) {
  const spans = group.children.filter(child => child.open).map(child => ({
    start: child.at[axis] - child.size[axis] / 2,
    end: child.at[axis] + child.size[axis] / 2,
    gain: child.shown[axis] / child.size[axis] - 1,
  }));
  const cuts = spans.flatMap(span => [span.start, span.end]).sort((a, b) => a - b);
  const pieces = cuts.slice(1).map((end, i) => {
    const covering = spans.filter(span => span.start <= cuts[i] && end <= span.end);
    return { start: cuts[i], end, gain: Math.max(0, ...covering.map(span => span.gain)) };
  });
  return x => pieces.reduce((sum, p) => sum + p.gain * Math.max(0, Math.min(x, p.end) - p.start), x);
}

function measure(item) {
  item.shown = item.size;
  if (!item.open) return;
  item.children.forEach(measure);
  const [x, y] = [0, 1].map(axis => stretching(item, axis));
  item.placed = point => [x(point[0]), y(point[1])];
  item.inner = item.placed(item.extent);
  item.shown = [Math.max(item.inner[0] + 2 * MARGIN, item.size[0]), item.inner[1] + item.size[1] + MARGIN];
}

// A box stands in the middle of the room that its row and column have.
function centreOf(child) {
  const [low, high] = [-0.5, 0.5].map(side => child.parent.placed(child.at.map((at, i) => at + side * child.size[i])));
  return low.map((start, axis) => (start + high[axis]) / 2);
}

// That room may be larger than the box, so a line goes on from the room's edge to the box's border.
function leadIn(group, place, [end, next]) {
  const [child, [x, y], down] = [group.children[place], group.placed(end), Math.sign(next[1] - end[1])];
  const [centre, size] = child ? [centreOf(child), child.shown] : [group.placed(group.gates[place - group.children.length]), [0, 6]];
  const reach = Math.max(size[0] / 2 - 4, 0);
  const port = Math.min(Math.max(x, centre[0] - reach), centre[0] + reach);
  return [[port, centre[1] + down * size[1] / 2], [port, y + down * 8], [x, y + down * 8]];
}

function lines(group) {
  let edges = "", tips = "";
  for (const { ends, route } of group.edges) {
    const [start, end] = [leadIn(group, ends[0], route), leadIn(group, ends[1], route.toReversed())];
    edges += `M${[...start, ...route.slice(1, -1).map(group.placed), ...end.toReversed()].join("L")}`;
    tips += `M${end[0]}l-3,${6 * Math.sign(end[1][1] - end[0][1])}h6Z`;
  }
  const picture = shape("svg", { width: 1, height: 1 });
  picture.append(shape("path", { class: "edges", d: edges }), shape("path", { class: "tips", d: tips }));
  for (const [cx, cy] of group.gates.map(group.placed)) picture.append(shape("circle", { class: "tips", cx, cy, r: 3 }));
  return picture;
}

function canvas(group) {
  const made = element("div", "canvas");
  Object.assign(made.style, { width: `${group.inner[0]}px`, height: `${group.inner[1]}px` });
  made.append(lines(group), ...group.children.map(box));
  return made;
}

function box(item) {
  const kinds = { group: item.children, open: item.open, port: item.port, selected: item === selected };
  const made = element("div", ["box", ...Object.keys(kinds).filter(kind => kinds[kind]), ...item.marks].join(" "));
  const [[x, y], [width, height]] = [centreOf(item), item.shown];
  const place = { left: x - width / 2, top: y - height / 2, width, height };
  for (const [side, amount] of Object.entries(place)) made.style[side] = `${amount}px`;
  const label = item.label = element("button");
  label.append(...item.title.map(line => element("b", "", line)), ...item.subtitle.map(line => element("small", "", line)));
  if (item.children) label.setAttribute("aria-expanded", !!item.open);
  label.addEventListener("click", () => item.children ? toggle(item) : select(item));
  made.append(label, ...item.open ? [canvas(item)] : []);
  return made;
}

function draw() {
  measure(root);
  graph.replaceChildren(canvas(root));
}

function toggle(group) {
  const before = group.label.getBoundingClientRect().top;
  group.open = !group.open;
  draw();
  graph.scrollTop += group.label.getBoundingClientRect().top - before;
  group.label.focus({ preventScroll: true });
}

function select(leaf) {
  selected?.label.parentNode.classList.remove("selected");
  selected = leaf;
  leaf.label.parentNode.classList.add("selected");
  const list = element("dl");
  list.append(...leaf.facts.flatMap(([label, text]) => [element("dt", "", label), element("dd", "", text)]));
  facts.replaceChildren(list);
}

function reveal(leaf) {
  for (let group = leaf.parent; group; group = group.parent) group.open = true;
  draw();
  select(leaf);
  const [target, frame] = [leaf.label, graph].map(each => each.getBoundingClientRect());
  graph.scrollBy(target.x + (target.width - frame.width) / 2 - frame.x, target.y - frame.y - frame.height / 2);
}

function step(matches, direction) {
  const at = matches.indexOf(selected);
  const next = at < 0 ? 0 : (at + direction + matches.length) % matches.length;
  found.textContent = matches.length ? `${next + 1} of ${matches.length}` : "no match";
  if (matches.length) reveal(matches[next]);
}

// By name or operator.
function matching() {
  const wanted = search.value.toLowerCase();
  return leaves.filter(leaf => leaf.facts.slice(0, 2).some(([, text]) => text.toLowerCase().includes(wanted)));
}

function close(group) {
  group.open = group === root;
  group.children.filter(child => child.children).forEach(close);
}

// A model that is all one module, or is small, starts with that much open.
function openAtFirst(group) {
  group.open = true;
  const groups = group.children.filter(child => child.children);
  const shown = root.count <= 40 ? groups : groups.filter(child => child.count > 0.7 * root.count);
  shown.forEach(openAtFirst);
}

search.addEventListener("input", () => search.value ? step(matching(), 0) : found.textContent = "");
search.addEventListener("keydown", event => event.key === "Enter" && step(matching(), event.shiftKey ? -1 : 1));
document.getElementById("close").addEventListener("click", () => { close(root); draw(); });
for (const button of document.querySelectorAll("[data-mark]")) {
  button.addEventListener("click", () => step(leaves.filter(leaf => leaf.marks.includes(button.dataset.mark)), 1));
}
document.getElementById("plot")?.addEventListener("click", event => {
  const leaf = leaves.find(leaf => !leaf.port && leaf.name === event.target.dataset.node);
  if (leaf) { reveal(leaf); graph.scrollIntoView({ block: "nearest" }); }
});

adopt(root, null);
openAtFirst(root);
draw();
found.textContent = `${root.count} nodes`;
const culprit = leaves.find(leaf => leaf.marks.includes("divergence"));
if (culprit) reveal(culprit);
