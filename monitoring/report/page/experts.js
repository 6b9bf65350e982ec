// The cards of a mixture of experts: each expert's load, and the balance over time.

/** The rows of the metric `expert_load`, as {layer, loads}, with each load a multiple of its layer's mean. */
function loadsIn(text) {
  return text.split(";").filter(Boolean).map((row) => {
    const [layer, loads = ""] = row.split(":");
    return { layer, loads: loads.split(",").map((percent) => percent / 100) };
  });
}

/** The scale runs from a quarter of the mean load to four times it. */
const loadColor = (load) => (load > 0 ? rampColor(0.5 + Math.log2(load) / 4) : "var(--alarm)");

function loadCard(run) {
  const rows = loadsIn(run.expertLoad.text);
  if (rows.length === 0) return null;
  const cells = rows.map(({ layer, loads }) => [
    element("small", {}, `layer ${layer}`),
    loads.map((load, expert) => element("div", {
      title: `layer ${layer}, expert ${expert}: ${load}× the mean`, style: { background: loadColor(load) },
    })),
  ]);
  const style = { gridTemplateColumns: `max-content repeat(${rows[0].loads.length}, 1fr)` };
  const key = [0.25, 0.5, 1, 2, 4].map((load) => [swatch(loadColor(load)), `${load}×\u2003`]);
  const subtitle = [run.subtitle, `at step ${formatCount(run.expertLoad.step)}`].filter(Boolean).join(", ");
  return card({ title: "Load by expert", subtitle, size: "wide" }, element("div", { className: "loads", style }, cells),
              note("Times the layer's mean: ", key, swatch(loadColor(0)), "no token"));
}

/** A row of cards for each run that has experts. */
function expertCards(runs) {
  return runs.filter((run) => run.expertLoad.text).map((run) => [
    loadCard(run),
    curveCard([run], "expert_load_max_over_mean", { title: "Busiest expert", subtitle: "÷ its layer's mean" }),
  ]);
}
