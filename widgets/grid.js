// The one image grid under every gallery and labeller. It follows the other scripts that grid.py names.

const MOVES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const PAGING = ["next", "previous"];
const PLACING = ["Wrong place", "open the image with v or ⤢, and click the subject"];
const SETTLE_MS = 250; // A second Enter this soon after a page appears was meant for the page before.

function render({ model, el }) {
  // JupyterLab leaves keys alone only inside an element with this attribute, so it is never replaced.
  const root = element("div", "odst", el);
  root.tabIndex = 0;
  root.dataset.lmSuppressShortcuts = "true";
  const status = element("div", "odst-status", root);
  const notice = element("div", "odst-notice", root);
  notice.role = "status";
  const error = element("div", "odst-error", root);
  error.role = "alert";
  const bar = element("div", "odst-bar", root);
  const legend = element("div", "odst-legend", root);
  const grid = element("div", "odst-tiles", root);
  grid.role = "listbox";
  const footer = element("div", "odst-footer", root);
  const hint = element("span", "odst-hint", footer);
  const waiting = element("span", "odst-waiting", footer);
  const detail = element("dialog", "odst-detail", root); // A dialog lies above all of the page, so it fits the window.
  const picker = element("input", "odst-picker");

  let page = { tiles: [] }, nodes = [], shownAt = 0;
  let cursor = 0, anchor = 0, sent = null, pending = new Set(), connected = true, adding = false, clickMarked = false;

  const showTiles = keepTiles(model, grid), drawPlace = keepPlaces(model, grid);
  const viewer = makeViewer(detail, givePlace, () => closeDetail());
  const marks = () => page.marks ?? model.get("marks");
  const yes = () => page.choices[0].answer, no = () => page.choices[1].answer;
  const canMark = () => connected && (!sent || page.saving === "mark");
  const range = () => page.tiles.slice(Math.min(cursor, anchor), Math.max(cursor, anchor) + 1).map((tile) => tile.key);

  function send(command, more = {}) {
    if (!connected) return;
    sent = Math.random().toString(36).slice(2);
    model.send({ command, token: sent, keys: page.tiles.map((tile) => tile.key), ...more });
    // The next page shows at once if it is here already. The kernel's answer then takes its place.
    if (command === "next" && model.get("ahead").tiles) drawPage({ ...page, ...model.get("ahead") });
    else paint();
  }

  function command(name) {
    if (sent || !connected || (name === "confirm" && performance.now() - shownAt < SETTLE_MS)) return;
    if (name === "undo" && model.get("history").length) return undoMark();
    send(name, { marks: marks(), key: page.tiles[cursor]?.key });
  }

  function change(traits) {
    for (const [name, value] of Object.entries(traits)) model.set(name, value);
    if (connected) model.save_changes();
  }

  function undoMark() {
    const history = model.get("history"), before = history.at(-1);
    const inSight = page.tiles.some((tile) => tile.key in before) && page.saving === "confirm";
    const notice = inSight ? "" : "Undone: a mark in the grid.";
    change({ marks: { ...marks(), ...before }, history: history.slice(0, -1), notice });
  }

  // A mark names its class, so it means the same when its image is later proposed as another.
  // A yes keeps the place that its image was given, and a mark on a frame of an open burst says that it is one.
  function withClass(key, value) {
    const { proposal, alone } = page.tiles.find((tile) => tile.key === key), present = marks()[key];
    if (value && alone) value = { ...value, alone };
    if (present?.box && (value?.also || value?.answer === "relevant")) value = { box: present.box, ...value };
    if (value?.also) {
      const names = present?.answer === "relevant" ? [present.name, ...(present.also ?? [])] : [proposal];
      const [name, ...also] = new Set([...names, ...value.also].filter(Boolean));
      return { ...value, answer: "relevant", name, also };
    }
    return proposal && ["relevant", "no"].includes(value?.answer) ? { name: proposal, ...value } : value;
  }

  function mark(keys, value) {
    if (!keys.length || !canMark()) return;
    const each = (valueOf) => Object.fromEntries(keys.map((key) => [key, valueOf(key)]));
    const given = each((key) => withClass(key, value));
    if (page.saving === "confirm") {
      const history = [...model.get("history"), each((key) => marks()[key] ?? null)];
      return change({ marks: { ...marks(), ...given }, history });
    }
    keys.forEach((key) => pending.add(key));
    send(page.saving === "mark" ? "mark" : "confirm", { marks: given });
  }

  // A place says yes, to the classes that the image is marked as already, or else to the one that it is shown as.
  function givePlace(key, box) {
    if (page.placing === "example") return sent || send("place", { marks: { [key]: { box } } });
    mark([key], { ...(marks()[key]?.answer === "relevant" ? marks()[key] : { answer: "relevant" }), box });
  }

  // Gives the chosen tiles this answer, or takes it off if they all have it.
  function toggle(answer) {
    const again = page.saving !== "answer" && range().every((key) => marks()[key]?.answer === answer);
    mark(range(), again ? null : { answer });
  }

  // Like `toggle`, but a range whose first tile was given a class by hand gets that class too.
  function click(answer) {
    const tile = page.tiles[anchor], first = marks()[tile.key];
    const byHand = first?.answer === answer && (first.name !== tile.proposal || first.also?.length);
    if (anchor !== cursor && byHand) mark(range(), { answer, ...(first.name && { name: first.name }), ...(first.also && { also: first.also }) });
    else toggle(answer);
  }

  function markRest(answer) {
    mark(page.tiles.map((tile) => tile.key).filter((key) => !marks()[key]), { answer });
  }

  const zoom = () => page.tiles[cursor] && send("zoom", { key: page.tiles[cursor].key });

  const closeDetail = () => change({ detail: {} });

  function resize(factor) {
    change({ tile_size: Math.max(24, Math.min(400, Math.round(model.get("tile_size") * factor))) });
  }

  function giveKeysBack() {
    root.blur();
    root.closest(".jp-Cell")?.focus();
  }

  // JupyterLab ignores keys inside the grid, so one of its own is pressed again outside.
  function passOn(event) {
    giveKeysBack();
    document.activeElement.dispatchEvent(new KeyboardEvent("keydown", event));
  }

  function askClass(further) {
    adding = further;
    picker.focus();
  }

  function button(label, key, action, repeats = false) {
    const made = element("button", "", bar, label + " ");
    made.tabIndex = -1;
    element("kbd", "", made, key);
    made.onclick = (event) => (repeats || !isRepeat(event)) && action();
  }

  function drawBar() {
    bar.replaceChildren();
    for (const { name, key, label } of page.commands) button(label, key, () => command(name), PAGING.includes(name));
    for (const { answer, keys, label } of page.choices) button(label, keys[0], () => toggle(answer));
    if (page.choices.length && page.saving !== "answer") {
      button("Rest ✓", "⇧R", () => markRest(yes()));
      button("Rest ✗", "⇧X", () => markRest(no()));
      if (page.classes.length > 1) button("+ Also", "k", () => askClass(true));
    }
    if (page.classes.length > 1) bar.append(picker);
    legend.replaceChildren();
    for (const [action, meaning] of [...page.legend, ...(page.tiles.some((tile) => tile.enlarged) ? [PLACING] : [])]) {
      const part = element("span", "", legend);
      part.append(element("strong", "", null, `${action}: `), `${meaning}. `);
    }
    picker.placeholder = "class name (c)";
    const keys = ["the same mark again takes it off", "arrows move", "space clicks", "shift extends, a takes all"];
    keys.push(page.classes.length > 1 && "0–9 give a class", "v or a double click opens" + (page.placing ? ", to give the place" : ""), "+ − resize", "Esc gives the keys back");
    hint.replaceChildren();
    if (!page.choices.length) return;
    element("span", "odst-with-keys", hint, keys.filter(Boolean).join(" · "));
    element("span", "odst-without-keys", hint, "The keys work after a click in the grid.");
  }

  function drawPage(shown = model.get("page")) {
    const before = page.tiles.map((tile) => tile.key).join();
    page = shown;
    if (!page.tiles) page = { tiles: [], commands: [], choices: [], classes: [], legend: [] };
    if (before !== page.tiles.map((tile) => tile.key).join()) {
      cursor = anchor = Math.max(0, page.tiles.findIndex((tile) => tile.key === page.cursor));
    }
    shownAt = performance.now();
    nodes = showTiles(page);
    grid.classList.toggle("odst-marking", page.choices.length > 0);
    grid.classList.toggle("odst-single", page.saving === "answer");
    root.classList.toggle("odst-examples", page.placing === "example");
    drawBar();
    paint();
  }

  function paint() {
    const chosen = new Set(range());
    page.tiles.forEach((tile, place) => {
      const value = marks()[tile.key], node = nodes[place];
      const symbol = value && (page.choices.find((choice) => choice.answer === value.answer)?.symbol ?? "");
      node.dataset.mark = value?.answer ?? (tile.wrong ? "wrong" : "");
      const unnamed = value?.answer === "relevant" && page.classes.length > 1 ? "class?" : "";
      const names = [value?.name ?? unnamed, ...(value?.also ?? [])].join(" + ");
      node.children[1].textContent = value ? `${symbol} ${names}`.trim() : "";
      node.ariaSelected = chosen.has(tile.key);
      node.classList.toggle("odst-pending", pending.has(tile.key));
      drawPlace(node, tile, value);
    });
    root.style.setProperty("--odst-tile", `${model.get("tile_size")}px`);
    root.ariaBusy = Boolean(sent);
    root.ariaDisabled = !connected;
    waiting.textContent = !sent ? "" : connected ? "Pending…" : "The last step may not be saved.";
    status.textContent = page.status ?? model.get("status");
    notice.textContent = connected ? model.get("notice") : "";
    error.textContent = connected ? model.get("error") : disconnected(model);
    viewer.paint(page, marks(), error.textContent || waiting.textContent || (nodes[cursor]?.children[1].textContent ?? ""));
  }

  function drawDetail() {
    viewer.show(model.get("detail"));
    if (!model.get("detail").picture) return;
    if (!detail.open && root.contains(document.activeElement)) detail.showModal(); // Not in a tab that did not ask.
    paint();
  }

  function move([across, down], extend) {
    const columns = nodes.filter((node) => node.offsetTop === nodes[0].offsetTop).length;
    cursor = Math.max(0, Math.min(nodes.length - 1, cursor + across + down * columns));
    if (!extend) anchor = cursor;
    nodes[cursor]?.scrollIntoView({ block: "nearest" });
    paint();
    if (detail.open) zoom();
  }

  function pickClass(event) {
    const typed = picker.value.toLowerCase();
    const exact = page.classes.filter((name) => name.toLowerCase() === typed);
    const found = exact.length ? exact : page.classes.filter((name) => name.toLowerCase().startsWith(typed));
    if (event.key === "Enter" && (event.shiftKey || event.ctrlKey || event.metaKey || event.altKey)) {
      event.preventDefault();
      passOn(event);
    } else if (event.key === "Enter" && found.length !== 1) {
      error.textContent = found.length ? `Type more: ${found.slice(0, 8).join(", ")}` : "No class begins like that.";
    } else if (event.key === "Enter" || event.key === "Escape") {
      const value = adding ? { also: found } : { answer: "relevant", name: found[0] };
      picker.value = "";
      root.focus();
      if (event.key === "Enter") mark(range(), value);
    }
  }

  function actionFor(event) {
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const control = event.ctrlKey || event.metaKey, zoomed = detail.open;
    if (key === "Enter" && zoomed) return event.repeat ? () => {} : closeDetail;
    if (key === "Enter" ? control || event.shiftKey || event.altKey : control && key === "s") return () => passOn(event);
    if (event.altKey || (control && (key !== "z" || event.shiftKey))) return null;
    if (key in MOVES) return () => move(MOVES[key], event.shiftKey);
    if (event.repeat) return () => {}; // A held key must not label page after page.
    const named = page.commands.find((each) => each.key === key);
    const choice = page.choices.find((each) => each.keys.includes(key));
    const name = /^\d$/.test(key) ? page.classes[Number(key)] : undefined;
    if (named) return () => command(named.name);
    if (choice) return () => (event.shiftKey ? markRest : toggle)(choice.answer);
    if (name !== undefined) return () => mark(range(), { answer: "relevant", name });
    return {
      " ": () => (page.choices.length ? click(yes()) : zoom()),
      a: () => { [anchor, cursor] = [0, nodes.length - 1]; paint(); },
      c: () => askClass(false),
      k: () => askClass(page.saving !== "answer"),
      v: zoomed ? closeDetail : zoom,
      "+": () => resize(1.25),
      "=": () => resize(1.25),
      "-": () => resize(0.8),
      Escape: zoomed ? closeDetail : giveKeysBack,
    }[key];
  }

  // Puts the cursor on the tile under the pointer. Returns false if there is none.
  function moveTo(event) {
    const place = nodes.indexOf(event.target.closest(".odst-tile"));
    if (place < 0) return false;
    cursor = place;
    if (!event.shiftKey) anchor = place;
    paint();
    return true;
  }

  root.addEventListener("keydown", (event) => {
    if (event.key === "Tab") return;
    event.stopPropagation();
    if (event.target === picker) return pickClass(event);
    const action = actionFor(event);
    if (action) event.preventDefault();
    action?.();
  });
  root.addEventListener("mousedown", (event) => {
    event.stopPropagation(); // Or a shift-click would select notebook cells.
    if (event.target === picker || detail.open) return;
    event.preventDefault();
    root.focus({ preventScroll: true });
  });
  grid.addEventListener("click", (event) => {
    if (!isRepeat(event)) clickMarked = false;
    if (!moveTo(event)) return;
    if (event.target.matches(".odst-burst")) isRepeat(event) || command("frames");
    else if (event.target.matches(".odst-zoom") || !page.choices.length) zoom();
    else if (!isRepeat(event)) {
      clickMarked = canMark();
      click(event.target.matches(".odst-no") ? no() : yes());
    } else if (event.detail === 2 && page.saving !== "answer" && !event.target.matches(".odst-no")) {
      // A double click only opens the image, so the mark of its first click is taken back.
      if (clickMarked && page.saving === "mark") send("undo", { marks: {} });
      else if (clickMarked) undoMark();
      zoom();
    }
  });
  grid.addEventListener("contextmenu", (event) => {
    if (!page.choices.length || !moveTo(event)) return;
    event.preventDefault();
    event.stopPropagation(); // Or JupyterLab would open its menu.
    click(no());
  });
  picker.addEventListener("blur", () => (adding = false));

  model.on("change:page", () => drawPage());
  model.on("change:detail", drawDetail);
  for (const name of ["marks", "status", "notice", "error", "tile_size"]) model.on(`change:${name}`, paint);
  model.on("change:handled", () => {
    if (model.get("handled") === sent) [sent, pending] = [null, new Set()];
    if (!sent && page.status) drawPage();
    else paint();
  });
  drawPage();
  return watchConnection(model, el, (now) => {
    if (now && !connected) [sent, pending] = [null, new Set()]; // What was under way may have been lost.
    connected = now;
    paint();
  });
}

export default { render };
