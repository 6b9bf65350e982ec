// Puts the page together. The build joins the scripts into one module, with this one last.

const allRuns = JSON.parse(document.getElementById("runs").textContent).map((run, index, all) => ({
  ...run,
  index,
  color: paletteColor(index),
  subtitle: all.length > 1 ? run.name : "",  // for the cards that show only this run
  isShown: true,
  metrics: new Map(run.series.filter((series) => series.steps.length > 0).map((series) => [series.name, series])),
}));

function build() {
  const runs = allRuns.filter((run) => run.isShown);
  view.plots = [];
  view.whole = [0, Math.max(...runs.map((run) => run.lastStep))];
  const cards = [
    runsCard(allRuns, build),
    lossCard(runs), validationCard(runs),
    optimizerCards(runs),
    modelCards(runs), expertCards(runs),
    alertsCard(runs),
    speedCards(runs), otherCard(runs),
    runs.map((run) => [timeCards(run), memoryCard(run)]),
    configCard(runs),
  ];
  document.querySelector("main").replaceChildren(...cards.flat(Infinity).filter(Boolean));
}

document.title = `${allRuns.map((run) => run.name).join(", ")} · Lockstep`;
document.getElementById("reset").onclick = () => view.change({ zoom: null });
document.querySelector("header").append(toggle("steps", "log steps", false, (logSteps) => view.change({ logSteps })));
matchMedia("(prefers-color-scheme: dark)").onchange = () => view.change({});
build();
