// The cards that are tables: the runs, their alerts and their configs.

/** `onChange` is called when a run is shown or hidden. */
function runsCard(runs, onChange) {
  const row = (run) => {
    const latest = (name, format) => {
      const value = run.metrics.get(name)?.values.at(-1);
      return value === undefined ? "–" : value === null ? formatValue(null) : format(value);
    };
    const box = element("input", {
      type: "checkbox",
      checked: run.isShown,
      disabled: run.isShown && runs.filter((other) => other.isShown).length === 1,
      onchange: () => onChange(run.isShown = box.checked),
    });
    const { state = "unknown", reason = "" } = run.status;
    const lastStep = Number(new Map(run.config).get("training.train_iters"));
    return [
      element("label", {}, runs.length > 1 && box, swatch(run.color), run.name),
      element("span", { className: ["running", "finished", "failed"].find((s) => s === state) ?? "", title: reason },
              state, state === "failed" && `: ${reason}`),
      formatCount(run.lastStep) + (lastStep > run.lastStep ? ` of ${formatCount(lastStep)}` : ""),
      latest("consumed_tokens", (tokens) => formatShort(tokens, 4)),
      latest("loss", formatValue),
      latest("valid_loss", formatValue),
      latest("tokens_per_sec", formatValue),
      hasValues(run.metrics.get("mfu")) ? latest("mfu", formatPercent) : "–",
      element("span", { className: run.alertCount > 0 ? "alert" : "" }, formatCount(run.alertCount)),
    ];
  };
  const head = ["run", "state", "step", "tokens", "loss", "validation loss", "tokens/s", "MFU", "alerts"];
  const damage = runs.filter((run) => run.unreadableLines > 0)
      .map((run) => note(`Unreadable lines left out of ${run.name}: ${formatCount(run.unreadableLines)}.`));
  return element("section", { className: "card full", ariaLabel: "Runs" }, table(head, runs.map(row)), damage);
}

function alertsCard(runs) {
  const zoomTo = (step) => {
    const reach = Math.max(20, Math.round((view.whole[1] - view.whole[0]) / 100));
    view.change({ zoom: [Math.max(step - reach, 0), step + reach] });
    scrollTo({ top: 0 });
  };
  const rows = runs.flatMap((run) => run.alerts.map(({ step, text }) => [
    element("button", { onclick: () => zoomTo(step), title: "Zoom to this step" }, formatCount(step)),
    [swatch(run.color), run.name],
    text,
  ]));
  if (rows.length === 0) return false;
  const left = runs.reduce((sum, run) => sum + run.alertCount, 0) - rows.length;
  const subtitle = left > 0 ? `the first and the latest; ${formatCount(left)} more are in metrics.jsonl` : "";
  return card({ title: "Alerts", subtitle, size: "full" }, table(["step", "run", "what happened"], rows));
}

function configCard(runs) {
  const heading = { title: "Config", size: "full" };
  const configs = runs.map((run) => new Map(run.config));
  const keys = [...new Set(runs.flatMap((run) => run.config.map(([key]) => key)))];
  if (keys.length === 0) return emptyCard(heading, note("There is no resolved_config.yaml."));
  const differing = keys.filter((key) => configs.some((config) => config.get(key) !== configs[0].get(key)));
  const body = element("div");
  const fill = (showsAll) => {
    const rows = (showsAll ? keys : differing).map((key) => [key, ...configs.map((one) => one.get(key) ?? "–")]);
    body.replaceChildren(table(["key", ...runs.map((run) => [swatch(run.color), run.name])], rows));
  };
  if (runs.length === 1) {
    fill(true);
    return card(heading, body);
  }
  const subtitle = `${differing.length} of ${keys.length} keys differ`;
  return card({ ...heading, subtitle, controls: toggle("config", "all keys", false, fill) }, body);
}

