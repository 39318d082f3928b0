// A button that sends one click, and is off until the kernel has dealt with it. It follows connection.js.

function render({ model, el }) {
  const button = element("button", "", element("div", "odst-bar odst-control", el), model.get("description"));
  let connected = true, sent = null;
  const paint = () => (button.disabled = !connected || (sent !== null && sent !== model.get("handled")));
  button.onclick = (event) => {
    if (isRepeat(event)) return;
    model.send({ token: (sent = Math.random().toString(36).slice(2)) });
    paint();
  };
  model.on("change:handled", () => {
    sent = null;
    paint();
  });
  return watchConnection(model, el, (now) => {
    [connected, sent] = [now, null];
    paint();
  });
}

export default { render };
