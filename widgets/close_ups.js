// The tiles' places and close-ups. It follows places.js.
// A close-up is cut from the thumbnail at once, and from the original when the kernel has time: no page waits for it.

const AT_ONCE = 10; // So few that a command never waits long behind them.
const PATIENCE_MS = 10_000; // A request can be lost with the connection.

// The result draws a tile's place on its node.
function keepPlaces(model, grid) {
  const drawn = new WeakMap(), wanted = new WeakMap();
  let timer;

  const blurred = () => [...grid.querySelectorAll(".odst-close-up:not([data-sharp])")].filter((each) => wanted.has(each));

  function ask() {
    const crops = blurred().slice(0, AT_ONCE).map((each) => wanted.get(each));
    timer = crops.length && grid.isConnected && setTimeout(ask, PATIENCE_MS);
    if (timer) model.send({ command: "close-ups", crops });
  }

  model.on("msg:custom", ({ closeUps }) => {
    for (const svg of blurred()) {
      const { name, window } = wanted.get(svg);
      if (closeUps[name]) shape("image", svg, { href: closeUps[name], preserveAspectRatio: "none", ...asRectangle(window) });
      svg.toggleAttribute("data-sharp", name in closeUps);
    }
    clearTimeout(timer);
    ask();
  });

  function enlarge(node, tile, box) {
    const svg = node.querySelector(".odst-close-up"), whole = [0, 0, ...tile.size];
    const window = box ? closeUpWindow(box, tile.size) : whole;
    svg.setAttribute("viewBox", Object.values(asRectangle(window)).join(" "));
    svg.removeAttribute("data-sharp");
    svg.replaceChildren();
    shape("image", svg, { href: node.firstChild.src, preserveAspectRatio: "none", ...asRectangle(whole) });
    wanted.set(svg, { name: `${tile.id}\n${window}`, key: tile.key, id: tile.id, window });
  }

  return function draw(node, tile, mark) {
    const place = placeOf(tile, mark), name = JSON.stringify(place);
    if (tile.enlarged) timer ||= setTimeout(ask, 20);
    if (!tile.size || drawn.get(node) === name) return;
    drawn.set(node, name);
    outline(node.querySelector(".odst-place"), tile.size, place);
    if (tile.enlarged) enlarge(node, tile, place.box);
  };
}
