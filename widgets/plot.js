// It follows Plotly's own script, which leaves the library in `module.exports`.

function renderPlot({ model, el }) {
  const plotly = module.exports, box = el.appendChild(document.createElement("div"));
  box.className = "odst-plot";

  function draw() {
    const { data, layout } = structuredClone(model.get("figure"));
    if (data) plotly.react(box, data, { ...layout, width: el.clientWidth || 800 }, { displaylogo: false });
  }

  const observer = new ResizeObserver(() => el.clientWidth && el.clientWidth !== box.layout?.width && draw());
  observer.observe(el);
  model.on("change:figure", draw);
  draw();
  return () => {
    observer.disconnect();
    plotly.purge(box);
  };
}

export default { render: renderPlot };
