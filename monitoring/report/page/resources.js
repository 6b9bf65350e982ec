// The cards that break down one run's step time and memory.

const PHASES = ["forward", "backward", "optimizer", "data", "tensor_comm", "context_comm", "pipeline_comm", "other",
                "gradient_sums", "weight_gathers", "agreement", "evaluation", "checkpoint", "monitors", "expert_comm"];
const CATEGORIES = ["weights", "gradients", "optimizer_state", "activations", "communication", "gather_buffers",
                    "workspace"];
const inWords = (name) => name.replaceAll("_", " ");

/** A bar is {label, text, parts, details}, a part {size, color}, and `details` the rows of its tooltip. */
function barChart(bars) {
  const longest = Math.max(...bars.map((bar) => bar.parts.reduce((sum, part) => sum + part.size, 0)));
  const piece = ({ size, color }) =>
    element("span", { style: { width: `${100 * size / longest}%`, background: color } });
  const row = ({ label, text, parts, details }) => [
    element("span", {}, label),
    element("div", {
      className: "bar", onpointermove: (event) => tooltip.show(event, details), onpointerleave: () => tooltip.hide(),
    }, parts.map(piece)),
    element("span", {}, text),
  ];
  return element("div", { className: "scroll" }, element("div", { className: "bars" }, bars.map(row)));
}

function timeCards(run) {
  const { subtitle } = run;
  const [breakdown, history] = ["Time of a step", "Time over the run"].map((title) => ({ title, subtitle }));
  const phases = run.phases.filter((phase) => phase.ms > 0 && run.metrics.has(`time/${phase.name}_ms`))
      .sort((a, b) => b.ms - a.ms).map((phase) => ({
        ...phase,
        label: inWords(phase.name),
        color: paletteColor(PHASES.includes(phase.name) ? PHASES.indexOf(phase.name) : PHASES.indexOf("other")),
        series: run.metrics.get(`time/${phase.name}_ms`),
      }));
  if (phases.length === 0) {
    const why = () => lackNote([run], "times", "They come with each line of `monitoring.log_interval`.");
    return [emptyCard(breakdown, why()), emptyCard(history, why())];
  }
  const namesRanks = phases.some((phase) => phase.rank > 0);
  const bars = phases.map(({ label, color, ms, rank }) => ({
    label,
    text: `${ms.toFixed(ms < 10 ? 2 : 1)} ms${namesRanks ? ` · rank ${rank}` : ""}`,
    parts: [{ size: ms, color }],
    details: [{ label, color, value: `${formatValue(ms)} ms` }, { label: "most often slowest", value: `rank ${rank}` }],
  }));
  const chart = Object.assign(new LineChart(), { lines: phases, format: (ms) => `${formatValue(ms, 4)} ms` });
  return [
    card(breakdown, barChart(bars), namesRanks && note("Each on its slowest rank, so they add up to more.")),
    card({ title: history.title, subtitle: subtitle || "ms a step", controls: logToggle(`time ${run.index}`, chart) },
         chart.node),
  ];
}

/** The latest memory report, as each rank's figures by name. Earlier reports may be of another parallel layout. */
function latestMemory(run) {
  const figures = [...run.metrics.values()].flatMap(({ name, steps, values }) => {
    const [, rank, figure] = name.match(/^memory\/rank_(\d+)\/(.+)_mb$/) ?? [];
    return figure ? [{ rank: Number(rank), figure, step: steps.at(-1), size: values.at(-1) }] : [];
  });
  const step = figures.reduce((latest, figure) => Math.max(latest, figure.step), 0);
  const ranks = new Map();
  for (const { rank, figure, size } of figures.filter((f) => f.step === step).sort((a, b) => a.rank - b.rank)) {
    ranks.set(rank, (ranks.get(rank) ?? new Map()).set(figure, size));
  }
  return { step, ranks };
}

function memoryCard(run) {
  const heading = { title: "Memory", subtitle: run.subtitle };
  const { step, ranks } = latestMemory(run);
  if (ranks.size === 0) {
    return emptyCard(heading, lackNote([run], "memory report", "Ask for them with `monitoring.memory_interval`."));
  }
  const inMib = (size) => `${formatValue(size ?? null, 4)} MiB`;
  const categories = CATEGORIES.map((name, i) => ({ name, label: inWords(name), color: paletteColor(i) }))
                         .filter(({ name }) => [...ranks.values()].some((figures) => figures.get(name) > 0));
  const bars = [...ranks].map(([rank, figures]) => {
    const parts = categories.map((category) => ({ ...category, size: figures.get(category.name) ?? 0 }));
    const totals = [...figures].filter(([name]) => !CATEGORIES.includes(name))
                       .map(([name, size]) => ({ label: inWords(name), size }));
    const details = [...parts, ...totals].map(({ label, color, size }) => ({ label, color, value: inMib(size) }));
    return { label: `rank ${rank}`, text: inMib(figures.get("max_allocated")), parts, details };
  });
  return card(heading, barChart(bars), legend(categories),
              note(`Each category's own peak up to step ${formatCount(step)}, and beside them the peak of their sum.`));
}

