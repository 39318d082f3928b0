// The enlarged view of one image, in which a person may give the subject's place. It follows places.js and tiles.js.

const LEAST_DRAG = 6; // In pixels of the screen. A shorter drag is a click.
const VIEWER_HINTS = {
  "": "Click, or press v, Enter or Esc, to close",
  answer: "Click the subject, or drag a box around it: that says yes, and where. z undoes · arrows move on · Esc closes",
  example: "Drag a box around the subject. The search goes on from it at once. z undoes · Esc closes",
};

// `onPlace` is called with the image's key and a box. The result shows an image, and paints its place and its mark.
function makeViewer(dialog, onPlace, onClose) {
  let shown = {}, place = {}, placing = "", start = null, size, overlay;

  const repaint = () => size && outline(overlay, size, place);
  const pointOf = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(overlay.getScreenCTM().inverse());
  const sharesOf = (event) => [pointOf(event).x / size[0], pointOf(event).y / size[1]];
  const isDrag = (event) => Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) >= LEAST_DRAG;

  // A drag may begin and end outside the picture, so that a subject at its edge is easy to enclose.
  function boxTo(event) {
    const [[ax, ay], [bx, by]] = [start, event].map((each) => sharesOf(each).map((share) => clamp(share, 0, 1)));
    return [Math.min(ax, bx), Math.min(ay, by), Math.max(ax, bx), Math.max(ay, by)];
  }

  function finish(event) {
    const box = boxTo(event), point = sharesOf(event), dragged = isDrag(event);
    start = null;
    repaint();
    if (dragged) {
      if (box[0] < box[2] && box[1] < box[3]) onPlace(shown.key, box);
    } else if (point.some((share) => share < 0 || share > 1)) onClose();
    else if (placing === "answer") onPlace(shown.key, [...point, ...point]);
  }

  function listen(stage) {
    stage.onmousedown = (event) => {
      if (placing && size && event.button === 0 && !isRepeat(event)) start = event;
    };
    stage.onpointerdown = (event) => placing && stage.setPointerCapture(event.pointerId);
    stage.onmousemove = (event) => start && isDrag(event) && outline(overlay, size, { box: boxTo(event), drawn: true });
    stage.onmouseup = (event) => start && finish(event);
    stage.onclick = (event) => placing && event.stopPropagation();
  }

  function show(detail) {
    [shown, size, start] = [detail, null, null];
    dialog.replaceChildren();
    if (!detail.picture) return dialog.close();
    const stage = element("div", "odst-stage", dialog), image = element("img", "", stage);
    overlay = shape("svg", stage, { class: "odst-place" });
    image.onload = () => {
      if (!image.isConnected) return;
      size = [image.naturalWidth, image.naturalHeight];
      repaint();
    };
    Object.assign(image, { src: urlOf(detail.picture), draggable: false });
    listen(stage);
    element("span", "odst-close", dialog, "✕").title = "Close";
    element("div", "odst-detail-mark", dialog);
    for (const line of detail.lines) element("div", "", dialog, line);
    element("div", "odst-detail-hint", dialog);
  }

  function paint(page, marks, message) {
    const tile = page.tiles.find((each) => each.key === shown.key);
    if (!tile) return;
    [place, placing] = [placeOf(tile, marks[tile.key]), page.placing];
    dialog.classList.toggle("odst-placing", Boolean(placing));
    dialog.querySelector(".odst-detail-mark").textContent = message;
    dialog.querySelector(".odst-detail-hint").textContent = VIEWER_HINTS[placing];
    if (!start) repaint();
  }

  dialog.addEventListener("click", (event) => isRepeat(event) || onClose());
  return { show, paint };
}
