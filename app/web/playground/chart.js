// Each run's best energy and bound against time, on a logarithmic time axis.

import { duration, figure, shape } from "./page.js";

const MARGIN = { left: 58, right: 22, top: 8, bottom: 24 };

/** [seconds, energy] each time that the best labeling improves. Rows with uncommitted sites describe no labeling. */
function improvements({ trace, seconds, energy }) {
  const points = [];
  for (const row of trace) {
    const best = points.at(-1)?.[1] ?? Infinity;
    if (!row.uncommitted && Number(row.energy) < best) points.push([row.seconds, row.energy]);
  }
  return [...points, [seconds, energy]];
}

function bounds({ trace, seconds, lower_bound }) {
  const rows = [...trace, { seconds, lower_bound }];
  return rows.filter((row) => Number.isFinite(row.lower_bound)).map((row) => [row.seconds, row.lower_bound]);
}

function evenTicks(low, high) {
  const unit = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = [1, 2, 5, 10].map((factor) => factor * unit).find((size) => (high - low) / size <= 6);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step + 0);
}

function timeTicks(first, last, room) {
  const decades = Array.from({ length: 9 }, (_, index) => 10 ** (index - 6));
  const multiples = (factors) => decades.flatMap((decade) => factors.map((factor) => factor * decade));
  const within = (factors) => multiples(factors).filter((tick) => tick >= first && tick <= last);
  return [[1, 2, 5], [1, 3]].map(within).find((ticks) => ticks.length * 60 < room) ?? within([1]);
}

export function drawChart(svg, runs, bound) {
  svg.replaceChildren();
  if (!runs.length || svg.clientWidth <= MARGIN.left + MARGIN.right) return;
  const width = svg.clientWidth - MARGIN.left - MARGIN.right;
  const height = svg.clientHeight - MARGIN.top - MARGIN.bottom;
  const curves = runs.map(({ result }) => improvements(result));

  // Starting energies and bounds lie far out, and would flatten the differences between the results.
  const energies = runs.map(({ result }) => result.energy);
  const [least, most] = [bound ?? Math.min(...energies), Math.max(...energies)];
  const spread = Math.max(most - least, 0.002 * Math.abs(most), 0.01);
  const [low, high] = [least - 0.22 * spread, most + 0.3 * spread];
  const first = Math.min(...curves.map((points) => points.find(([, energy]) => energy < high)[0])) / 1.5;
  const last = Math.max(...runs.map(({ result }) => result.seconds)) * 1.2;
  const x = (seconds) => (width * Math.log(seconds / first)) / Math.log(last / first);
  const y = (energy) => height * Math.min(2, Math.max(-1, (high - energy) / (high - low)));
  const stairs = (points) => points.map(([t, e], index) => (index ? `H${x(t)}V${y(e)}` : `M${x(t)} ${y(e)}`)).join("");

  const axes = shape("g", { transform: `translate(${MARGIN.left} ${MARGIN.top})` });
  // A nested svg clips what leaves the axes.
  const plot = shape("svg", { width, height });
  if (bound !== null) plot.append(shape("rect", { class: "floor", y: y(bound), width, height }));
  for (const tick of evenTicks(low, high)) {
    plot.append(shape("path", { class: "rule", d: `M0 ${y(tick)}H${width}` }));
    axes.append(shape("text", { x: -8, y: y(tick) + 4, "text-anchor": "end" }, figure(tick)));
  }
  for (const tick of timeTicks(first, last, width)) {
    plot.append(shape("path", { class: "rule", d: `M${x(tick)} 0V${height}` }));
    axes.append(shape("text", { x: x(tick), y: height + 17, "text-anchor": "middle" }, duration(tick)));
  }
  if (bound !== null) {
    plot.append(
      shape("path", { class: "curve best bound", d: `M0 ${y(bound)}H${width}` }),
      shape("text", { x: width - 8, y: y(bound) + 21, "text-anchor": "end" }, "proved: no labeling lies below"),
    );
  }
  runs.forEach(({ name, colour, result }, index) => {
    plot.append(
      shape("path", { class: "curve bound", stroke: colour, d: stairs(bounds(result)) }),
      shape("path", { class: "curve", stroke: colour, d: stairs(curves[index]), "data-solver": name }),
      shape("path", { class: "curve ended", stroke: colour, d: `M${x(result.seconds)} ${y(result.energy)}H${width}` }),
      shape("circle", { cx: x(result.seconds), cy: y(result.energy), r: 5, fill: colour }, shape("title", {}, name)),
    );
  });
  axes.append(plot);
  svg.append(axes);
}
