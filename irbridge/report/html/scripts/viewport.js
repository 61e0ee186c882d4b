// Zooms and pans the graph by mouse, touch and keyboard. Only one transform changes, so nothing is laid out again.
const frame = byId("graph");
const stage = byId("stage");
const view = { x: 0, y: 0, scale: 1 };
const ZOOM_STEP = 1.3;
const LARGEST_SCALE = 3;
const SMALLEST_LEGIBLE_SCALE = 0.3;
const MOST_NODES_DRAWN_AT_ONCE = 600;
const SMALLEST_GROUP_DRAWN = 16;
const KEY_STEP = 80;
const DRAG_THRESHOLD = 4;

function frameSize() {
  return [frame.clientWidth, frame.clientHeight];
}

function fittingScale() {
  return Math.min(1, ...frameSize().map((size, axis) => size / root.shown[axis]));
}

// The middle of the frame always stays over the graph. Returns whether the view has moved.
function moveTo(x, y, scale = view.scale) {
  const [width, height] = frameSize();
  const next = {
    x: clamp(x, width / 2 - root.shown[0] * scale, width / 2),
    y: clamp(y, height / 2 - root.shown[1] * scale, height / 2),
    scale,
  };
  const hasMoved = next.x !== view.x || next.y !== view.y;
  Object.assign(view, next);
  stage.style.transform = `translate(${view.x}px, ${view.y}px) scale(${scale})`;
  stage.classList.toggle("far", scale < SMALLEST_LEGIBLE_SCALE);
  if (root.count > MOST_NODES_DRAWN_AT_ONCE) hideUnseen(root, view.x, view.y, width, height);
  return hasMoved;
}

// Leaves out the content of groups that lie outside the frame or are mere specks. `x` and `y` are the group's corner.
function hideUnseen(group, x, y, width, height) {
  const [wide, tall] = group.shown.map(size => size * view.scale);
  const isUnseen = x > width || y > height || x + wide < 0 || y + tall < 0 || tall < SMALLEST_GROUP_DRAWN;
  if (group.canvas.hidden !== isUnseen) group.canvas.hidden = isUnseen;
  for (const child of isUnseen ? [] : group.children) {
    const [left, top] = child.corner.map(at => at * view.scale);
    if (child.open) hideUnseen(child, x + left, y + top, width, height);
  }
}

function panBy(x, y) {
  return moveTo(view.x + x, view.y + y);
}

function zoomBy(factor, [x, y] = frameSize().map(size => size / 2)) {
  const scale = clamp(view.scale * factor, Math.min(fittingScale() / 2, view.scale), LARGEST_SCALE);
  moveTo(x - (x - view.x) * scale / view.scale, y - (y - view.y) * scale / view.scale, scale);
}

function fit() {
  const scale = fittingScale();
  moveTo(...frameSize().map((size, axis) => (size - root.shown[axis] * scale) / 2), scale);
}

// Shows the top of the graph, as much of it as stays easy to read.
function showTop() {
  const scale = clamp(frame.clientWidth / root.shown[0], 0.75, 1);
  moveTo((frame.clientWidth - root.shown[0] * scale) / 2, 0, scale);
}

// Brings an item's label to the middle, unless it can be read where it is and the graph around it has not changed.
function bringIntoView(item, hasChanged = false) {
  const [left, top] = cornerOnCanvas(item);
  const [width, height] = frameSize();
  const [x, y] = [view.x + left * view.scale, view.y + top * view.scale];
  const [wide, tall] = item.size.map(size => size * view.scale);
  const isInside = x >= 0 && y >= 0 && x + wide <= width && y + tall <= height;
  if (isInside && view.scale >= 0.6 && !hasChanged) return panBy(0, 0);
  const scale = Math.max(view.scale, 0.75);
  return moveTo(width / 2 - (left + item.size[0] / 2) * scale, height / 2 - (top + item.size[1] / 2) * scale, scale);
}

function inFrame(event) {
  const bounds = frame.getBoundingClientRect();
  return [event.clientX - bounds.left, event.clientY - bounds.top];
}

// One pointer drags, and two also pinch. A drag captures its pointer, so that it does not end in a click on a box.
function followPointers() {
  const pointers = new Map();
  const middle = points => [0, 1].map(axis => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
  const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
  frame.addEventListener("pointerdown", event => event.button === 0 && pointers.set(event.pointerId, inFrame(event)));
  for (const type of ["pointerup", "pointercancel"]) addEventListener(type, event => pointers.delete(event.pointerId));
  frame.addEventListener("pointermove", event => {
    const last = pointers.get(event.pointerId);
    if (!last) return;
    if (!frame.hasPointerCapture(event.pointerId) && distance(last, inFrame(event)) < DRAG_THRESHOLD) return;
    frame.setPointerCapture(event.pointerId);
    const before = [...pointers.values()];
    pointers.set(event.pointerId, inFrame(event));
    const after = [...pointers.values()];
    panBy(...middle(after).map((at, axis) => at - middle(before)[axis]));
    if (after.length === 2) zoomBy(distance(...after) / (distance(...before) || 1), middle(after));
  });
}

// A touchpad reports a pinch as the wheel with Ctrl. At the graph's end, the wheel scrolls the page again.
function followWheel(event) {
  const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 20;
  const zooms = event.ctrlKey || event.metaKey;
  if (zooms) zoomBy(Math.exp(-clamp(event.deltaY * unit, -30, 30) / 100), inFrame(event));
  if (zooms || panBy(-event.deltaX * unit, -event.deltaY * unit)) event.preventDefault();
}

function followKeys(event) {
  const action = {
    ArrowLeft: () => panBy(KEY_STEP, 0),
    ArrowRight: () => panBy(-KEY_STEP, 0),
    ArrowUp: () => panBy(0, KEY_STEP),
    ArrowDown: () => panBy(0, -KEY_STEP),
    "+": () => zoomBy(ZOOM_STEP),
    "=": () => zoomBy(ZOOM_STEP),
    "-": () => zoomBy(1 / ZOOM_STEP),
    "0": fit,
  }[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}

followPointers();
frame.addEventListener("wheel", followWheel, { passive: false });
frame.addEventListener("keydown", followKeys);
byId("zoom-in").addEventListener("click", () => zoomBy(ZOOM_STEP));
byId("zoom-out").addEventListener("click", () => zoomBy(1 / ZOOM_STEP));
byId("fit").addEventListener("click", fit);
