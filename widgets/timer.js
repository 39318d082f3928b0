// Asks the kernel for news every few seconds, but not while it still owes an answer.

const EVERY_MS = 3000;

function render({ model }) {
  let waiting = false;
  model.on("change:handled", () => (waiting = false));
  const timer = setInterval(() => {
    if (waiting || !model.get("active")) return;
    waiting = true;
    model.send({ token: Math.random().toString(36).slice(2) });
  }, EVERY_MS);
  return () => clearInterval(timer);
}

export default { render };
