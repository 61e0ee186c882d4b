// Plots each layer's error on a logarithmic scale. Equal results have a row of their own below it.
const PLOT = { top: 14, height: 150, exactGap: 24, bottom: 12, side: 12, radius: 3, reach: 16, fewestDecades: 3 };
const measured = layers.filter(node => node.error !== undefined);

function errorScale() {
  const power = error => Math.log10(clamp(error, 1e-12, 1e3));
  const powers = [data.tolerance, ...measured.map(node => node.error)].filter(error => error > 0).map(power);
  const high = Math.floor(powers.reduce((a, b) => Math.max(a, b), -9)) + 1;
  const low = Math.min(Math.floor(powers.reduce((a, b) => Math.min(a, b), high)), high - PLOT.fewestDecades);
  const ticks = [];
  for (let tick = high; tick >= low; tick -= 1 + Math.floor((high - low) / 8)) ticks.push([10 ** tick, `1e${tick}`]);
  const depth = error => error > 0 ? PLOT.height * (high - power(error)) / (high - low) : PLOT.height + PLOT.exactGap;
  return { ticks: [...ticks, [0, "equal"]], level: error => PLOT.top + depth(error) };
}

function pointOf(node, cx, cy) {
  const isOver = data.tolerance !== null && node.error > data.tolerance;
  const kind = node.marks.includes("divergence") ? "divergence" : isOver ? "over" : "within";
  const label = `${node.name} (${node.operator}): ${node.errorText}`;
  const attributes = { cx, cy, r: PLOT.radius, class: `point ${kind}`, role: "button", tabindex: -1 };
  node.plotted = [cx, cy];
  node.point = shape("circle", { ...attributes, "aria-label": label }, shape("title", {}, label));
  return node.point;
}

// Neighbours are further apart than a point's radius, so none covers another's centre. A long plot scrolls instead.
function drawPlot() {
  const { ticks, level } = errorScale();
  const height = level(0) + PLOT.bottom;
  const labels = ticks.map(([error, text]) => shape("text", { x: 42, y: level(error) + 4 }, text));
  byId("plot-axis").replaceChildren(shape("svg", { width: 48, height }, ...labels));
  const gaps = Math.max(measured.length - 1, 1);
  const spacing = Math.max((byId("plot").clientWidth - 2 * PLOT.side) / gaps, PLOT.radius + 1);
  const width = Math.floor(gaps * spacing + 2 * PLOT.side);
  const rule = (error, kind) => shape("line", { x1: 0, x2: width, y1: level(error), y2: level(error), class: kind });
  const picture = shape("svg", { width, height }, ...ticks.map(([error]) => rule(error, "grid")));
  if (data.tolerance !== null) picture.append(rule(data.tolerance, "limit"));
  picture.append(shape("circle", { id: "halo", r: 2 * PLOT.radius + 1 }));
  measured.forEach((node, index) => picture.append(pointOf(node, PLOT.side + index * spacing, level(node.error))));
  byId("plot").replaceChildren(picture);
  byId("legend").classList.toggle("overflows", width > byId("plot").clientWidth);
  showInPlot(selected);
}

// One point at a time is in the order of the Tab key, and the arrow keys move among them.
function showInPlot(item) {
  const plot = byId("plot");
  plot.querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
  plot.querySelector(".selected")?.classList.remove("selected");
  (item?.point ?? measured[0].point).setAttribute("tabindex", 0);
  byId("halo").style.display = item?.point ? "" : "none";
  if (!item?.point) return;
  const [x, y] = item.plotted;
  item.point.classList.add("selected");
  byId("halo").setAttribute("transform", `translate(${x} ${y})`);
  if (x < plot.scrollLeft || x > plot.scrollLeft + plot.clientWidth) plot.scrollLeft = x - plot.clientWidth / 2;
}

function choosePoint(node) {
  select(node);
  node.point.focus({ preventScroll: true });
}

function chooseNearestPoint(event) {
  const bounds = byId("plot").firstChild.getBoundingClientRect();
  const distance = ({ plotted: [x, y] }) => Math.hypot(bounds.left + x - event.clientX, bounds.top + y - event.clientY);
  const nearest = measured.reduce((best, node) => distance(node) < distance(best) ? node : best);
  if (distance(nearest) <= PLOT.reach) choosePoint(nearest);
}

function moveAmongPoints(event) {
  const at = measured.findIndex(node => node.point === event.target);
  const moves = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: measured.length - 1, Enter: at, " ": at };
  const next = moves[event.key];
  if (at < 0 || next === undefined) return;
  event.preventDefault();
  choosePoint(measured[clamp(next, 0, measured.length - 1)]);
}

if (byId("plot")) {
  selectionListeners.push(showInPlot);
  byId("plot").addEventListener("click", chooseNearestPoint);
  byId("plot").addEventListener("keydown", moveAmongPoints);
  addEventListener("resize", drawPlot);
  drawPlot();
}
