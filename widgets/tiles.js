// The grid's tiles. Making them and decoding their pictures is most of a page turn, so it is done ahead, and once.

// Not a blob URL: each of those goes through the browser's main process, which doubles the time of a page turn.
function urlOf(view, start = 0, end = view.byteLength) {
  const bytes = new Uint8Array(view.buffer, view.byteOffset + start, end - start);
  return `data:image/*;base64,${bytes.toBase64?.() ?? btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""))}`;
}

function tileNode(tile, url) {
  const node = element("div", "odst-tile");
  Object.assign(node, { role: "option", title: tile.id });
  node.dataset.key = tile.key;
  Object.assign(element("img", "", node), { src: url, alt: tile.id, draggable: false });
  element("span", "odst-badge", node);
  element("span", "odst-zoom", node, "⤢").title = "Open";
  element("span", "odst-no", node, "✗").title = "No, as with a right click";
  if (tile.size) shape("svg", node, { class: "odst-place" });
  if (tile.enlarged) shape("svg", node, { class: "odst-close-up" });
  if (tile.caption) element("span", "odst-caption", node, tile.caption);
  if (tile.burst) element("span", "odst-burst", node, tile.burst).title = tile.alone ? "Close (b)" : "Show its frames (b)";
  node.classList.toggle("odst-alone", tile.alone);
  node.classList.toggle("odst-enlarged", tile.enlarged);
  return node;
}

// Keeps the nodes of the page on show and of the next one, which it asks the kernel for when nothing else is going on.
function keepTiles(model, grid) {
  let shown = new Map(), ahead = new Map(), timer;

  function nodesOf(page) {
    return new Map((page.tiles ?? []).map((tile, place) => {
      const url = urlOf(page.pictures, page.offsets[place], page.offsets[place + 1]);
      const name = JSON.stringify(tile) + url;
      return [name, shown.get(name) ?? ahead.get(name) ?? tileNode(tile, url)];
    }));
  }

  function askSoon() {
    clearTimeout(timer);
    if (model.get("ahead").tiles || !model.get("page").commands?.some((each) => each.name === "next")) return;
    timer = setTimeout(() => grid.isConnected && model.send({ command: "ahead" }), 50);
  }

  model.on("change:ahead", () => {
    if (!grid.toggleAttribute("data-ahead", Boolean(model.get("ahead").tiles))) return askSoon();
    ahead = nodesOf(model.get("ahead"));
    for (const node of ahead.values()) node.firstChild.decode().catch(() => {});
  });

  return function show(page) {
    const nodes = [...(shown = nodesOf(page)).values()];
    if (nodes.length !== grid.children.length || nodes.some((node, place) => node !== grid.children[place])) {
      grid.replaceChildren(...nodes);
    }
    askSoon();
    return nodes;
  };
}
