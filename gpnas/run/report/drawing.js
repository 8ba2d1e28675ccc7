// Elements, tables, charts and diagrams. Text only ever enters the page as text nodes.
const COLOURS = ["#0b72d0", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#8c6bb1", "#7f7f7f"];
const SVG_TAGS = new Set(["svg", "g", "rect", "circle", "line", "path", "text", "title"]);
const colour = (at) => COLOURS[at % COLOURS.length];
const whole = (value) => value.toLocaleString("en");
const compact = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
const percent = (value) => (value == null ? "-" : `${(100 * value).toFixed(1)}%`);

function el(tag, attributes, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child != null && child !== false) node.append(child);
  return node;
}

function table(headings, rows, rowAttributes = () => null) {
  const line = (tag, cells, attributes) => el("tr", attributes, cells.map((cell) => el(tag, null, cell)));
  const body = rows.map((row, at) => line("td", row, rowAttributes(at)));
  return el("div", { class: "scroll" }, el("table", null, line("th", headings), body));
}

function axis(values, from, to, { log, zero, integer } = {}) {
  const bend = log ? (value) => Math.log10(Math.max(value, 1e-9)) : (value) => value;
  let low = values.reduce((a, b) => Math.min(a, bend(b)), zero ? 0 : Infinity);
  let high = values.reduce((a, b) => Math.max(a, bend(b)), -Infinity);
  const margin = (high - low) * 0.06 || Math.abs(high) * 0.05 || 1;
  [low, high] = [zero ? 0 : low - margin, high + margin];
  const rough = Math.max((high - low) / 6, integer ? 1 : 0);
  const step = [1, 2, 5, 10].map((unit) => unit * 10 ** Math.floor(Math.log10(rough))).find((one) => one >= rough);
  const ticks = [];
  if (log) {
    for (let power = Math.floor(low); power <= high; power++)
      for (const unit of high - low > 2.5 ? [1] : [1, 2, 5]) ticks.push(unit * 10 ** power);
  } else for (let at = Math.ceil(low / step); at * step <= high; at++) ticks.push(at * step + 0);
  const place = (value) => from + ((to - from) * (bend(value) - low)) / (high - low);
  return Object.assign(place, { ticks: ticks.filter((tick) => bend(tick) >= low && bend(tick) <= high) });
}

// `x` and `y` have values, a label and a format. `draw(x, y)` returns the marks.
function chart(x, y, draw, legend = []) {
  const [width, height, left, bottom] = [560, 330, 62, 288];
  const [across, up] = [axis(x.values, left, width - 14, x), axis(y.values, bottom, 10, y)];
  const text = (attributes, words) => el("text", { "text-anchor": "middle", ...attributes }, words);
  const picture = el(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${y.label} against ${x.label}` },
    across.ticks.map((tick) => [
      el("line", { class: "grid", x1: across(tick), x2: across(tick), y1: 10, y2: bottom }),
      text({ x: across(tick), y: bottom + 16 }, (x.format ?? compact)(tick)),
    ]),
    up.ticks.map((tick) => [
      el("line", { class: "grid", x1: left, x2: width - 14, y1: up(tick), y2: up(tick) }),
      text({ x: left - 6, y: up(tick) + 4, "text-anchor": "end" }, (y.format ?? compact)(tick)),
    ]),
    text({ x: (left + width) / 2, y: height - 6 }, x.label),
    text({ transform: `translate(11 ${bottom / 2}) rotate(-90)` }, y.label),
    draw(across, up),
  );
  const keys = legend.map((name, at) => el("span", null, el("b", { style: `color:${colour(at)}` }, "● "), name, " "));
  return el("div", null, picture, el("div", { class: "legend" }, keys));
}

function polyline(points, stroke, stepped = false) {
  const moves = points.map(([x, y], at) => (!at ? `M${x} ${y}` : stepped ? `H${x}V${y}` : `L${x} ${y}`));
  return el("path", { d: moves.join(""), fill: "none", stroke, "stroke-width": 2 });
}

// Each node stands one row below the lowest that it reads.
function diagram(nodes) {
  const [width, height, gap] = [250, 36, 12];
  const rows = [];
  const depths = [];
  nodes.forEach(([, , , inputs], at) => {
    depths[at] = Math.max(-1, ...inputs.map((source) => depths[source])) + 1;
    (rows[depths[at]] ??= []).push(at);
  });
  const full = Math.max(...rows.map((row) => row.length)) * (width + gap) + 40;
  const centre = (at) => {
    const row = rows[depths[at]];
    return [full / 2 + (row.indexOf(at) - (row.length - 1) / 2) * (width + gap), depths[at] * (height + gap) + 1];
  };
  const edges = nodes.map(([, , , inputs], at) =>
    inputs.map((source) => {
      const [[x1, y1], [x2, y2]] = [centre(source), centre(at)];
      const swing = depths[at] - depths[source] > 1 ? 0.75 * width : 0;
      return el("path", { d: `M${x1} ${y1 + height}C${x1 + swing} ${y1 + height} ${x2 + swing} ${y2} ${x2} ${y2}` });
    }),
  );
  const boxes = nodes.map(([kind, op, params], at) => {
    const genes = params.map(([name, value]) => `${name} ${value}`).join(", ");
    const line = (y, words, name) => el("text", { y, class: name, "text-anchor": "middle" }, words);
    return el(
      "g",
      { class: kind, transform: `translate(${centre(at).join(" ")})` },
      el("title", null, `${op}: ${genes}`),
      el("rect", { x: -width / 2, width, height, rx: 5 }),
      line(genes ? 15 : 22, op, "op"),
      line(29, genes.length > 40 ? `${genes.slice(0, 39)}…` : genes, "genes"),
    );
  });
  const tall = rows.length * (height + gap);
  const size = { viewBox: `0 0 ${full} ${tall}`, width: full, style: full < 900 ? "max-width:100%" : "" };
  return el("div", { class: "scroll" }, el("svg", { class: "diagram", ...size }, edges, boxes));
}
