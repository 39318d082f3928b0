// Sends the chosen files in pieces, since Jupyter's server drops a message of over 10 MB. It follows connection.js.

const PIECE = 1 << 20;

function render({ model, el }) {
  const root = element("div", "odst-bar odst-control", el);
  const button = element("button", "", root, "Choose photos");
  const input = Object.assign(element("input", "", root), { type: "file", multiple: true, hidden: true });
  const status = element("span", "odst-upload", root);
  let latest;

  async function upload(files) {
    model.send({ files: files.map(({ name, size }) => ({ name, size })) });
    if (files.reduce((sum, file) => sum + file.size, 0) > model.get("most_bytes")) return;
    for (const [number, file] of files.entries()) {
      for (let start = 0; start < file.size; start += PIECE) {
        const piece = await file.slice(start, start + PIECE).arrayBuffer();
        if (files !== latest) return;
        model.send({ number }, undefined, [piece]);
      }
    }
  }

  button.onclick = (event) => isRepeat(event) || input.click();
  input.onchange = () => {
    upload((latest = [...input.files])).catch(() => (status.textContent = "⚠ A file could not be read. Choose again."));
    input.value = "";
  };
  const paint = () => (status.textContent = model.get("status"));
  model.on("change:status", paint);
  paint();
  return watchConnection(model, el, (connected) => (button.disabled = !connected));
}

export default { render };
