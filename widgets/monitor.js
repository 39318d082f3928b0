// The training monitor's buttons and lines of text.

const SILENCE_MS = 2500;

function render({ model, el }) {
  const root = element("div", "odst odst-monitor", el);
  const bar = element("div", "odst-bar", root);
  const [start, stop] = ["start", "stop"].map((command) => Object.assign(element("button", "", bar), { onclick: (event) => isRepeat(event) || send(command) }));
  const waiting = element("span", "odst-waiting", bar);
  const error = element("div", "odst-error", root);
  error.role = "alert";
  const lines = element("div", "odst-lines", root);
  let connected = true, sent = null, heardAt = performance.now(), polled = false;

  function send(command) {
    sent = { command, token: Math.random().toString(36).slice(2) };
    model.send(sent);
    paint();
  }

  function paint() {
    if (sent?.token === model.get("handled")) sent = null;
    // A kernel reads no message while a cell runs. If that cell only waits for this training, it is interrupted.
    if (sent?.command === "stop" && model.get("waiting") && !sent.interrupted) {
      sent.interrupted = true;
      model.widget_manager?.kernel?.interrupt();
    }
    const state = model.get("state"), free = connected && !sent;
    start.textContent = state === "not started" ? "▶ Start" : "▶ Resume";
    start.disabled = !free || state === "running" || state === "finished";
    stop.textContent = "■ Stop";
    stop.disabled = !free || state !== "running";
    waiting.textContent = sent && connected ? "Pending: waiting for the running cell…" : "";
    error.textContent = connected ? model.get("error") : `${disconnected(model)} Training goes on in its own process.`;
    lines.textContent = model.get("text");
  }

  for (const name of ["state", "text", "error", "waiting", "handled"]) model.on(`change:${name}`, paint);
  model.on("change:text", () => (heardAt = performance.now()));
  model.on("change:polls", () => ([heardAt, polled] = [performance.now(), false]));
  // The kernel sends news from a thread, which Colab drops. So after a silence, ask, and then wait for the answer.
  const timer = setInterval(() => {
    if (!connected || polled || model.get("state") !== "running" || performance.now() - heardAt < SILENCE_MS) return;
    polled = true;
    model.send({ command: "poll" });
  }, 500);
  const unwatch = watchConnection(model, el, (now) => {
    [connected, polled] = [now, false];
    paint();
  });
  return () => {
    clearInterval(timer);
    unwatch();
  };
}

export default { render };
