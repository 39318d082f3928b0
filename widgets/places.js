// Where the subject is: outlines over a picture, and the part to enlarge. A box is [x0, y0, x1, y1], in shares of the
// picture, and a click is a box of no size.

const MARGIN = 1.3; // A close-up's side, against its box's.
const LEAST_SIDE = 0.1, CLICK_SIDE = 0.3; // A close-up's side at least, and around a click, against the picture's.

const isClick = ([x0, y0, x1, y1]) => x0 === x1 && y0 === y1;
const inPixels = (box, size) => box.map((share, place) => share * size[place % 2]);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const asRectangle = ([x0, y0, x1, y1]) => ({ x: x0, y: y0, width: x1 - x0, height: y1 - y0 });

function shape(tag, parent, attributes = {}) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  parent.append(made);
  return made;
}

// A tile's place: that of its mark, or else the one that it came with. `drawn` says that a person made it.
const placeOf = (tile, mark) => (mark?.box ? { box: mark.box, drawn: true } : { box: tile.box, drawn: tile.drawn });

// Draws a place in an SVG that lies over a picture of this size. Both are fitted into their element in the same way.
function outline(svg, size, { box, drawn }) {
  svg.setAttribute("viewBox", `0 0 ${size.join(" ")}`);
  svg.dataset.place = !box ? "" : drawn ? "drawn" : "model";
  svg.replaceChildren();
  if (!box) return;
  const corners = inPixels(box, size), spot = { cx: corners[0], cy: corners[1], r: 0.03 * Math.max(...size) };
  for (const layer of ["odst-shadow", "odst-line"]) {
    shape(isClick(box) ? "circle" : "rect", svg, { class: layer, ...(isClick(box) ? spot : asRectangle(corners)) });
  }
}

// The square around a box that a close-up shows, in whole pixels. It stays inside the picture.
function closeUpWindow(box, size) {
  const corners = inPixels(box, size), least = (isClick(box) ? CLICK_SIDE : LEAST_SIDE) * Math.max(...size);
  const side = Math.ceil(Math.max(least, MARGIN * (corners[2] - corners[0]), MARGIN * (corners[3] - corners[1])));
  const [[x0, x1], [y0, y1]] = size.map((whole, axis) => {
    const length = Math.min(side, whole);
    const start = clamp(Math.round((corners[axis] + corners[axis + 2] - length) / 2), 0, whole - length);
    return [start, start + length];
  });
  return [x0, y0, x1, y1];
}
