// Fills the panel beside the graph with the facts of the selected node or group.
function withWholeNumbers(part) {
  if (typeof part !== "string") return [part];
  return part.split(/(-?\d[\d.]*e-\d+)/).map((text, index) => index % 2 ? element("span", "whole", text) : text);
}

function definitions(pairs) {
  const entry = ([term, ...text]) => [element("dt", "", term), element("dd", "", ...text.flatMap(withWholeNumbers))];
  return element("dl", "", ...pairs.flatMap(entry));
}

function section(title, content) {
  return content.children.length ? [element("h4", "", title), content] : [];
}

function listed(parts) {
  return parts.flatMap((part, index) => index ? [", ", part] : [part]);
}

function operandEntry({ name, type, sources, details }) {
  const from = sources.length ? listed(sources.map(source => link(nodes[source]))) : [name || "a constant"];
  return element("li", "", ...from, ...[type, ...details].map(text => element("small", "", text)));
}

function userEntry({ node, operand }) {
  return element("li", "", link(node), element("small", "", `${node.operator}, takes ${operand.type}`));
}

function nodePanel(node) {
  const host = node.host === undefined ? [] : [["Became", "part of ", link(nodes[node.host])]];
  return [
    element("h3", "", ...breakable(node.name || node.operator)),
    definitions([["Operator", node.operator], ["Result", node.result], ...host, ...node.facts]),
    ...section("Attributes", definitions(node.attributes)),
    ...section("Quantisation", definitions(node.quantization)),
    ...section("Operands", element("ol", "", ...node.operands.map(operandEntry))),
    ...section("Used by", element("ul", "", ...node.users.map(userEntry))),
  ];
}

function groupPanel(group) {
  const counts = new Map();
  for (const node of nodes) {
    if (groupsAround(node).includes(group)) counts.set(node.operator, (counts.get(node.operator) ?? 0) + 1);
  }
  const ranked = [...counts].sort((a, b) => b[1] - a[1]);
  return [element("h3", "", group.path.join("/")), ...section("Operators", definitions(ranked))];
}

// A link that is followed disappears with its panel, so the panel itself takes the focus.
selectionListeners.push(item => {
  const panel = byId("panel");
  const hadFocus = panel.contains(document.activeElement);
  panel.replaceChildren(...item.children ? groupPanel(item) : nodePanel(item));
  panel.scrollTop = 0;
  if (hadFocus) panel.focus({ preventScroll: true });
});
