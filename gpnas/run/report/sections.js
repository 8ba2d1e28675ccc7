// The report's sections.
const RUNS = JSON.parse(document.getElementById("runs").textContent);
const RUNGS = ["screened", "promoted", "play-off", "final"];
const FIGURES = {
  steps: ["Preprocessing, step by step", "On validation images. The network reads the results."],
  mistakes: ["Worst mistakes", "The validation images that it was surest of, and got wrong."],
  samples: ["Samples", "From fixed noise."],
  frames: ["Frames", "Validation sequences: what it read, what followed, and what it predicted."],
};
const MOST_CLASSES = 40;

const rises = (run) => run.score.endsWith("accuracy");
const shown = (run) => (value) => (rises(run) ? percent(value) : value == null ? "-" : value.toPrecision(4));
const rungOf = (rung) => (rung < 2 ? rung : 2 + (rung % 2));
const costOf = (run) => (run.objectives.includes("macs") && !run.objectives.includes("parameters") ? "macs" : "parameters");
const section = (title, note, ...content) =>
  el("section", null, el("h2", null, title), note && el("p", null, note), content);
const columns = (...parts) => el("div", { class: "columns" }, parts);
const pointsOf = (run) =>
  run.points.map(([id, rung, ended, parameters, macs, score]) => ({ id, rung, ended, parameters, macs, score }));

function scoreAxis(run, values) {
  const format = rises(run) ? (value) => `${+(100 * value).toFixed(1)}%` : compact;
  const log = !rises(run) && values.some((value) => value > 10 * run.front[0].validation[run.score]);
  return { values, label: `validation ${run.score.replace("_", " ")}`, format, log };
}

function frontChart(runs, choose) {
  const [first, cost] = [runs[0], costOf(runs[0])];
  const scoreOf = (model) => model.validation[first.score];
  const members = runs.flatMap((run) => run.front);
  const others = runs.length > 1 ? [] : pointsOf(first);
  const x = { values: [...members, ...others].map((one) => one[cost]), label: cost, log: true };
  const y = scoreAxis(first, [...members.map(scoreOf), ...others.map((one) => one.score)]);
  const tip = (one, score) => el("title", null, `${one.id}: ${shown(first)(score)}, ${whole(one[cost])} ${cost}`);
  const draw = (across, up) => [
    others.map((one) => {
      const mark = { cx: across(one[cost]), cy: up(one.score), r: 3, fill: "#8893a3", opacity: 0.45, class: "choice" };
      return el("circle", { ...mark, onclick: () => choose(one.id) }, tip(one, one.score));
    }),
    runs.map((run, at) => {
      const sorted = [...run.front].sort((a, b) => a[cost] - b[cost]);
      const places = sorted.map((model) => [across(model[cost]), up(scoreOf(model))]);
      const dots = sorted.map((model, n) => {
        const mark = { cx: places[n][0], cy: places[n][1], r: 7, fill: colour(at), class: "choice model" };
        return el("circle", { ...mark, "data-id": model.id, onclick: () => choose(model.id, at) }, tip(model, scoreOf(model)));
      });
      return [polyline(places, colour(at), true), dots];
    }),
  ];
  return chart(x, y, draw, runs.length > 1 ? runs.map((run) => run.name) : ["saved models; grey: every training"]);
}

function progressChart(runs) {
  const all = runs.map((run) => pointsOf(run).sort((a, b) => a.ended - b.ended));
  const x = { values: all.flat().map((one) => one.ended), label: "seconds", zero: true };
  const draw = (across, up) =>
    all.map((points, at) => {
      const better = rises(runs[at]) ? Math.max : Math.min;
      let best = points[0].score;
      const line = points.map((one) => [across(one.ended), up((best = better(best, one.score)))]);
      if (runs.length > 1) return polyline(line, colour(at), true);
      const dot = (one) => ({ cx: across(one.ended), cy: up(one.score), r: 3 + rungOf(one.rung) / 2, opacity: 0.7 });
      const dots = points.map((one) => el("circle", { ...dot(one), fill: colour(rungOf(one.rung)) }));
      return [polyline(line, "#8893a3", true), dots];
    });
  const y = scoreAxis(runs[0], all.flat().map((one) => one.score));
  return chart(x, y, draw, runs.length > 1 ? runs.map((run) => run.name) : RUNGS);
}

function pipeline(run, model) {
  const { nodes, outputs, recipe } = model.diagram;
  const head = run.task === "classification" ? [["layer", `${model.validation.classes?.length ?? ""} classes`, [], outputs]] : [];
  const training = ["optimizer", "learning_rate", "batch_size", "augmentation", "resolution"]
    .filter((name) => name !== "resolution" || head.length)
    .map((name) => `${name.replace("_", " ")} ${recipe[name]}`);
  return section(`Model ${model.id}`, training.join(", "), diagram([...nodes, ...head]), el("code", null, model.expression));
}

function figures(model, name) {
  const rows = [];
  for (const [kind, row, caption, src, source] of model.figures) {
    const label = source && el("small", { title: source }, source.split(/[\\/]/).pop());
    if (kind === name) (rows[row] ??= []).push(el("figure", null, el("img", { src, alt: caption }), caption, label));
  }
  const plain = name === "steps" && rows[0]?.length === 1;
  const note = plain ? "This model has no steps: it reads images like these." : FIGURES[name][1];
  const lines = (plain ? [rows.flat()] : rows).map((row) => el("div", { class: "figures" }, row));
  return rows.length > 0 && section(FIGURES[name][0], note, lines);
}

function confusion(model) {
  const split = model.test.confusion_matrix ? "test" : "validation";
  const { classes, confusion_matrix: matrix, kappa, auc, intervals, images } = model[split];
  if (!matrix) return null;
  const fixed = (value) => value?.toFixed(3) ?? "-";
  const bounded = (value, bounds) => fixed(value) + (bounds ? ` (${bounds.map(fixed).join(" to ")})` : "");
  const scores = `Kappa ${bounded(kappa, intervals?.kappa)}, AUC ${bounded(auc, intervals?.auc)}, on ${whole(images)} images.`;
  if (classes.length > MOST_CLASSES) {
    const pairs = matrix.flatMap((row, a) => row.map((count, b) => [classes[a], classes[b], a === b ? 0 : count]));
    const worst = pairs.filter((pair) => pair[2]).sort((a, b) => b[2] - a[2]).slice(0, MOST_CLASSES);
    return section("Commonest confusions", `On the ${split} split. ${scores}`, table(["class", "called", "images"], worst));
  }
  const rows = matrix.map((row, a) => {
    const total = row.reduce((sum, count) => sum + count) || 1;
    const tint = (count, b) => `background:rgb(${a === b ? "0 158 115" : "213 94 0"}/${0.7 * Math.sqrt(count / total)})`;
    return el("tr", null, el("th", null, classes[a]), row.map((count, b) => el("td", { style: tint(count, b) }, count)));
  });
  const head = el("tr", null, el("th"), classes.map((name) => el("th", { class: "turned" }, name)));
  const grid = el("div", { class: "scroll" }, el("table", { class: "matrix" }, head, rows));
  return section("Confusion matrix", `On the ${split} split, with a row for each true class. ${scores}`, grid);
}

function view({ title, series, stacked, events }) {
  if (events) return section(title, null, table(["generation", "edit"], events));
  const names = Object.keys(series);
  const tops = {};
  const lines = names.map((name) =>
    series[name].map(([x, value]) => {
      const base = stacked ? (tops[x] ?? 0) : 0;
      return [x, (tops[x] = base + value), base];
    }),
  );
  const generations = lines.flat().map(([x]) => x);
  const ends = [generations.reduce((a, b) => Math.min(a, b)) - 0.4, generations.reduce((a, b) => Math.max(a, b)) + 0.4];
  const y = { values: lines.flat().map(([, top]) => top), label: "", zero: true, integer: true };
  const draw = (across, up) =>
    lines.map((line, at) => {
      const [fill, width] = [colour(at), 0.8 * (across(1) - across(0))];
      if (stacked)
        return line.map(([x, top, base]) => el("rect", { x: across(x - 0.4), y: up(top), width, height: up(base) - up(top), fill }));
      const places = line.map(([x, top]) => [across(x), up(top)]);
      return [polyline(places, fill), places.length < 60 && places.map(([cx, cy]) => el("circle", { cx, cy, r: 2.5, fill }))];
    });
  return section(title, null, chart({ values: ends, label: "generation", integer: true }, y, draw, names.slice(0, 16)));
}

function insights(run) {
  const gain = (value) => (value < 0 ? "" : "+") + (rises(run) ? (100 * value).toFixed(1) : value.toPrecision(2));
  const operators = run.operators.map(([name, uses, wins, mean]) => [name, uses, percent(wins), gain(mean)]);
  const primitives = run.primitives.map(([name, uses, lead]) => [name, uses, gain(lead)]);
  const total = Object.values(run.account).reduce((sum, seconds) => sum + seconds, 0) || 1;
  const bar = (seconds) => el("div", { class: "bar", style: `width:${(220 * seconds) / total}px` });
  const account = Object.entries(run.account).map(([name, own]) => [name, own.toFixed(1), percent(own / total), bar(own)]);
  const listed = (title, note, headings, rows) => section(title, rows.length ? note : "None.", rows.length > 0 && table(headings, rows));
  return columns(
    section("Progress", "Early trainings are short, and are scored on part of the split.", progressChart([run])),
    listed("Time account", "A training counts for its share of the workers.", ["", "seconds", "share", ""], account),
    listed("Operators", "Each child against the parent whose weights it took.", ["operator", "uses", "beat the parent", "mean gain"], operators),
    listed("Primitives", "Candidates with it against those without: a hint, not a cause.", ["primitive", "uses", "gain"], primitives),
    run.views.map(view),
    listed("Failures", null, ["cause", "trainings"], run.failures),
  );
}

function runPage(run, chosen = run.front[0].id) {
  const [beside, below] = [el("div", { id: "model" }), el("div")];
  const choose = (id) => {
    const model = run.front.find((one) => one.id === id);
    const note = "It is not on the final front, so it was not saved. `gpnas train` takes this text.";
    const text = el("code", null, run.expressions[id] ?? "See trials.jsonl.");
    beside.replaceChildren(model ? pipeline(run, model) : section(`Candidate ${id}`, note, text));
    const wide = model && ["steps", "samples", "frames"].map((name) => figures(model, name));
    below.replaceChildren(el("div", null, wide, model && columns(confusion(model), figures(model, "mistakes"))));
    for (const node of page.querySelectorAll("[data-id]")) node.classList.toggle("chosen", node.dataset.id === id);
  };
  const rows = run.front.map((one) => [one.id, whole(one.parameters), compact(one.macs), ...one.headlines]);
  const models = table(["model", "parameters", "MACs", "test", "validation"], rows, (at) => {
    const pick = () => choose(run.front[at].id);
    return { class: "choice", tabindex: 0, "data-id": run.front[at].id, onclick: pick, onfocus: pick };
  });
  const counts = `${whole(run.trials)} trials (${run.failed} failed) in ${run.generations} generations`;
  const warnings = [...run.warnings, ...(run.interrupted ? ["The run was interrupted, so nothing was tested"] : [])];
  const page = el(
    "div",
    null,
    el("h1", null, run.name),
    el("p", null, `${run.method}, ${run.task}: ${counts}, ${Math.round(run.seconds)} s`),
    warnings.map((warning) => el("p", { class: "warning" }, warning)),
    columns(section("Pareto front", "Click a model to see it. Intervals are for 95%; validation chose these models, so it flatters.", frontChart([run], choose), models), beside),
    below,
    insights(run),
  );
  choose(chosen);
  return page;
}

function comparison(open) {
  const rows = RUNS.map((run) => {
    const best = run.front[0];
    return [run.name, run.method, Math.round(run.seconds), whole(run.trials), whole(best.parameters), best.estimate.metric, ...best.headlines];
  });
  const headings = ["run", "method", "seconds", "trials", "parameters", "score", "test", "validation"];
  const charts = [...new Set(RUNS.map((run) => run.score))].map((score) => {
    const alike = RUNS.filter((run) => run.score === score);
    const fronts = frontChart(alike, (id, at = 0) => open(runPage(alike[at], id)));
    return columns(section("Pareto fronts", null, fronts), section("Best score so far", null, progressChart(alike)));
  });
  const note = el("p", null, "Scores can be compared only between runs on the same splits.");
  const best = table(headings, rows, (at) => ({ class: "choice", onclick: () => open(runPage(RUNS[at])) }));
  return el("div", null, el("h1", null, `${RUNS.length} runs`), note, best, charts);
}

const stage = el("div");
const show = (page) => stage.replaceChildren(page);
const tabs = RUNS.length > 1 && [
  el("button", { onclick: () => show(comparison(show)) }, "Comparison"),
  RUNS.map((run) => el("button", { onclick: () => show(runPage(run)) }, run.name)),
];
document.querySelector("main").append(el("nav", null, tabs), stage);
show(RUNS.length > 1 ? comparison(show) : runPage(RUNS[0]));
