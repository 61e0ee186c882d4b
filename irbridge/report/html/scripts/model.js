// Holds the model's nodes and groups, and the selection that the graph, the plot, the table and the panel share.
// The files of this folder are joined into one script. A model's text enters the page only as textContent.
const data = JSON.parse(document.getElementById("model-data").textContent);
const nodes = data.nodes;
const layers = nodes.filter(node => !node.port);
const items = []; // These are all groups and nodes, each group before what it holds.
const root = adopt(data.root, null);
const selectionListeners = [];
let selected = null;

function adopt(box, parent) {
  const item = box.children ? box : Object.assign(nodes[box.node], box);
  item.parent = parent;
  item.path = parent ? [...parent.path, ...(box.children ? [box.label] : [])] : [];
  if (parent) items.push(item);
  if (box.children) item.children = box.children.map(child => adopt(child, item));
  return item;
}

function select(item) {
  const previous = selected;
  selected = item;
  for (const listener of selectionListeners) listener(item, previous);
}

function byId(id) {
  return document.getElementById(id);
}

function element(name, className = "", ...children) {
  const made = document.createElement(name);
  made.className = className;
  made.append(...children);
  return made;
}

function shape(name, attributes = {}, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.append(...children);
  return made;
}

function button(className, action, ...children) {
  const made = element("button", className, ...children);
  made.addEventListener("click", action);
  return made;
}

// Lets a long name break after each slash.
function breakable(name) {
  return name.split(/(?<=\/)/).flatMap(part => [part, document.createElement("wbr")]);
}

function link(node) {
  return button("link", () => select(node), ...breakable(node.name || node.operator));
}

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

for (const node of nodes) {
  node.users = [];
  if (node.host !== undefined) node.became = `part of ${nodes[node.host].name}`;
}
for (const node of nodes) {
  for (const operand of node.operands) {
    for (const source of operand.sources) nodes[source].users.push({ node, operand });
  }
}
