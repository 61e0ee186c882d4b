// Shows the graph, and connects the links to nodes that stand in the page's text.
openAtFirst();
for (const each of document.querySelectorAll("[data-node]")) {
  each.addEventListener("click", () => {
    const node = nodes[each.dataset.node];
    select(node);
    byId("explorer").scrollIntoView();
    node.button.focus({ preventScroll: true });
  });
}
const divergent = nodes.find(node => node.marks.includes("divergence"));
if (divergent) select(divergent);
