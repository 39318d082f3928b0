// Shared by every view: whether its kernel can still hear it.

function disconnected(model) {
  const advice = model.get("on_page")
    ? "odstkit cannot be reached. If it was stopped, start odstkit curate again. Otherwise reload the page."
    : "the kernel has restarted or cannot be reached. Run the notebook down to this cell again.";
  return `Disconnected: ${advice} Nothing can be saved until then. What was saved before is safe.`;
}

// The second click of a double click is no second command.
const isRepeat = (event) => event.detail > 1;

// Calls `changed` with true or false whenever the connection changes. Returns a function that stops watching.
function watchConnection(model, el, changed) {
  let known;
  function check() {
    const kernel = model.widget_manager?.kernel; // Undefined in a front end that does not say.
    const reachable = kernel?.connectionStatus === "connected" && kernel.hasComm(model.get("comm_id"));
    const now = !el.closest(".jupyter-widgets-disconnected") && (kernel === undefined || reachable);
    if (now !== known) changed((known = now));
  }
  const timer = setInterval(check, 250);
  check();
  return () => clearInterval(timer);
}

// Users' text reaches the page through textContent only.
function element(tag, className, parent, text) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  if (text !== undefined) made.textContent = text;
  parent?.append(made);
  return made;
}
