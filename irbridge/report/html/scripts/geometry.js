// Each group comes with a layout of its children as closed boxes. Opening a child stretches the rows and columns that
// it covers, so the rest keeps its arrangement. Points and sizes are [x, y] in pixels.
const MARGIN = 14;
const STUB = 8;

// Returns a function from a place in the closed layout to the place along that axis once open children have room.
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
  return x => pieces.reduce((sum, piece) => sum + piece.gain * (clamp(x, piece.start, piece.end) - piece.start), x);
}

// Sets a group's size as it is shown, and the corner of each child within it. The children are measured already.
function measure(group) {
  group.shown = group.size;
  if (!group.open) return;
  const [x, y] = [0, 1].map(axis => stretching(group, axis));
  const [width, height] = [x(group.extent[0]), y(group.extent[1])];
  const heading = group.parent ? group.size[1] : MARGIN;
  group.shown = [Math.max(width + 2 * MARGIN, group.size[0]), heading + height + MARGIN];
  const left = (group.shown[0] - width) / 2;
  group.placed = point => [left + x(point[0]), heading + y(point[1])];
  for (const child of group.children) {
    child.shown ??= child.size;
    const [low, high] = [-0.5, 0.5].map(side => group.placed(child.at.map((at, i) => at + side * child.size[i])));
    child.corner = low.map((start, axis) => (start + high[axis] - child.shown[axis]) / 2);
  }
}

function cornerOnCanvas(item) {
  if (!item.parent) return [0, 0];
  return cornerOnCanvas(item.parent).map((start, axis) => start + item.corner[axis]);
}

// Returns the first corners of a line, from where it is attached to where it joins its route. `side` is 1 for a line
// that leaves downwards, and -1 for one that arrives from above. In an open child it goes on as that child's own line.
function leadIn(group, place, source, routeEnd, side) {
  const child = group.children[place];
  const [x, y] = group.placed(routeEnd);
  let end;
  if (!child) {
    end = group.placed(group.gates[place - group.children.length].at);
  } else if (child.open) {
    const gate = child.gates.find(each => each.source === source);
    end = child.placed(gate.at).map((at, axis) => at + child.corner[axis]);
  } else {
    const [[left, top], [width, height]] = [child.corner, child.shown];
    end = [clamp(x, left + MARGIN, left + width - MARGIN), side > 0 ? top + height : top];
  }
  return [end, [end[0], y + side * STUB], [x, y + side * STUB]];
}

// Returns the lines of an open group. Each carries the result of the node `source`, and has a tip if it ends at a box.
function linesOf(group) {
  return group.edges.flatMap(({ ends, route, sources }) => sources.map(source => {
    const start = leadIn(group, ends[0], source, route[0], 1);
    const end = leadIn(group, ends[1], source, route.at(-1), -1);
    const target = group.children[ends[1]];
    const corners = [...start, ...route.slice(1, -1).map(group.placed), ...end.reverse()];
    return { source, target, corners, hasTip: Boolean(target && !target.open) };
  }));
}
