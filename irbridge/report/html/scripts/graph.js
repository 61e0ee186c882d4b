// Draws the boxes and lines of the groups that are open. A box is made when it is first shown, and then kept.
const SMALL_MODEL = 40;

function boxOf(item) {
  if (item.box) return item.box;
  const title = item.title.map(line => element("b", "", line));
  const subtitle = item.subtitle.map(line => element("small", "", line));
  item.button = button("", () => item.children ? toggle(item) : select(item), ...title, ...subtitle);
  item.button.title = item.name ?? item.path.join("/");
  item.button.style.height = `${item.size[1] - 2}px`;
  item.button.addEventListener("focus", () => item.button.matches(":focus-visible") && bringIntoView(item));
  const kind = item.children ? "group" : item.port ? "port" : "node";
  item.box = element("div", ["box", kind, ...item.marks, item.marks.length ? "marked" : ""].join(" "), item.button);
  if (item.children) item.button.setAttribute("aria-expanded", false);
  return item.box;
}

// A line is highlighted if it carries the selected node's result, or one of its operands on the way to it.
function isChosen({ source, target }) {
  if (nodes[source] === selected) return true;
  const isOnTheWay = !target || target === selected || groupsAround(selected).includes(target);
  return isOnTheWay && sourcesOf(selected).includes(source);
}

function sourcesOf(item) {
  return item?.operands?.flatMap(operand => operand.sources) ?? [];
}

function drawLines(group) {
  const lines = linesOf(group);
  const path = (className, parts) => shape("path", { class: className, d: [...new Set(parts)].join("") });
  const stroke = line => `M${line.corners.join("L")}`;
  group.picture.replaceChildren(
    path("lines", lines.map(stroke)),
    path("lines chosen", lines.filter(isChosen).map(stroke)),
    path("tips", lines.filter(line => line.hasTip).map(line => `M${line.corners.at(-1)}l-3.5,-6h7Z`)),
  );
}

function setPixels(box, [left, top], [width, height]) {
  for (const [name, pixels] of Object.entries({ left, top, width, height })) box.style[name] = `${pixels}px`;
}

// Measures a group and moves its children's boxes into place. The groups around it must be arranged after it.
function arrange(group) {
  measure(group);
  const box = group.parent ? boxOf(group) : stage;
  box.classList.toggle("open", group.open);
  group.button?.setAttribute("aria-expanded", group.open);
  if (!group.open) {
    group.canvas?.remove();
    return;
  }
  group.picture ??= shape("svg", { "aria-hidden": true });
  group.canvas ??= element("div", "canvas", ...group.children.map(boxOf), group.picture);
  if (!group.canvas.parentNode) box.append(group.canvas);
  for (const child of group.children) setPixels(child.box, child.corner, child.shown);
  if (!group.parent) setPixels(stage, [0, 0], root.shown);
  drawLines(group);
}

function groupsAround(item) {
  return item?.parent ? [item.parent, ...groupsAround(item.parent)] : [];
}

// Opens those groups that `shouldOpen` picks, and closes the others.
function openOnly(shouldOpen, group = root) {
  for (const child of group.children) if (child.children) openOnly(shouldOpen, child);
  group.open = group === root || shouldOpen(group);
  if (group.open || group.box) arrange(group);
}

// The group's label stays where it is on the screen.
function toggle(group) {
  const anchor = () => cornerOnCanvas(group).map((at, axis) => (at + (axis ? 0 : group.shown[0] / 2)) * view.scale);
  const before = anchor();
  group.open = !group.open;
  [group, ...groupsAround(group)].forEach(arrange);
  panBy(...anchor().map((at, axis) => before[axis] - at));
  select(group);
}

function showInGraph(item, previous) {
  const groups = groupsAround(item);
  const wasHidden = groups.some(group => !group.open);
  if (wasHidden) {
    for (const group of groups) group.open = true;
    groups.forEach(arrange);
  }
  previous?.box.classList.remove("selected");
  item.box.classList.add("selected");
  const changed = new Set([item, previous].flatMap(each => [each?.node, ...sourcesOf(each)]));
  for (const group of [root, ...items]) {
    if (group.open && group.edges.some(edge => edge.sources.some(source => changed.has(source)))) drawLines(group);
  }
  bringIntoView(item, wasHidden);
}

// A small model starts with everything open, and a large one with the modules that hold most of it.
function openAtFirst() {
  openOnly(group => root.count <= SMALL_MODEL || group.count > 0.6 * root.count);
  showTop();
}

selectionListeners.push(showInGraph);
byId("open-all").addEventListener("click", () => { openOnly(() => true); fit(); });
byId("close-all").addEventListener("click", () => { openOnly(() => false); showTop(); });
