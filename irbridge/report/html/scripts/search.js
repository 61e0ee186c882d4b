// Finds nodes and groups by words in any order, and steps through the nodes that carry a mark.
const search = byId("search");

function matching(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const found = items.filter(item => {
    item.words ??= [item.path.join("/"), item.name, item.operator].join(" ").toLowerCase();
    return words.every(word => item.words.includes(word));
  });
  const isExact = item => (item.name ?? item.label) === query.trim();
  return [...found.filter(isExact), ...found.filter(item => !isExact(item))];
}

// Selects the match that lies `distance` after the selected one. With a distance of 0 it selects the first.
function step(matches, distance) {
  const at = distance ? matches.indexOf(selected) : -1;
  const next = at < 0 ? 0 : (at + distance + matches.length) % matches.length;
  byId("found").textContent = matches.length ? `${next + 1} of ${matches.length}` : "no match";
  if (matches.length) select(matches[next]);
}

function find(distance) {
  if (search.value.trim()) step(matching(search.value), distance);
  else byId("found").textContent = "";
}

search.addEventListener("input", () => find(0));
search.addEventListener("keydown", event => event.key === "Enter" && find(event.shiftKey ? -1 : 1));
for (const each of document.querySelectorAll("[data-mark]")) {
  each.addEventListener("click", () => step(nodes.filter(node => node.marks.includes(each.dataset.mark)), 1));
}
