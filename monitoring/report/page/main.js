// Puts the page together. The build joins the scripts into one module, with this one last.

const allRuns = JSON.parse(document.getElementById("runs").textContent).map((run, index) => ({
  ...run,
  index,
  color: paletteColor(index),
  isShown: true,
  metrics: new Map(run.series.filter((series) => series.steps.length > 0).map((series) => [series.name, series])),
}));

function build() {
  const runs = allRuns.filter((run) => run.isShown);
  const forEachRun = (...makers) =>
    runs.map((run) => makers.map((make) => make(run, allRuns.length > 1 ? run.name : "")));
  view.plots = [];
  view.whole = [0, Math.max(...runs.map((run) => run.lastStep))];
  const cards = [
    runsCard(allRuns, build),
    lossCard(runs), validationCard(runs),
    optimizerCards(runs),
    forEachRun(heatMapCard, driftCard),
    alertsCard(runs),
    speedCards(runs), otherCard(runs),
    forEachRun(timeCards, memoryCard),
    configCard(runs),
  ];
  document.querySelector("main").replaceChildren(...cards.flat(Infinity).filter(Boolean));
}

document.title = `${allRuns.map((run) => run.name).join(", ")} · Lockstep`;
document.getElementById("reset").onclick = () => view.change({ zoom: null });
document.getElementById("log-steps").replaceWith(toggle("steps", "log steps", false, (logSteps) => view.change({ logSteps })));
matchMedia("(prefers-color-scheme: dark)").onchange = () => view.change({});
build();
