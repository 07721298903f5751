// The pages' settings for Chart.js.

import { count, element, followTheme, number } from "./page.js";

Object.assign(Chart.defaults, { animation: false, maintainAspectRatio: false, parsing: false, locale: "en" });
Object.assign(Chart.defaults.interaction, { mode: "nearest", intersect: false });
Object.assign(Chart.defaults.elements.line, { borderWidth: 1.6, borderJoinStyle: "round" });
Chart.defaults.plugins.legend.display = false;
Chart.defaults.font.size = 11;

let colors = new Map();
const drawn = new Map(); // by its box: each chart, what it shows, and what makes its settings

export function color(name) {
  if (!colors.has(name)) colors.set(name, getComputedStyle(document.documentElement).getPropertyValue(`--${name}`));
  return colors.get(name).trim();
}

export const painted = (paint) => ({ borderColor: paint, backgroundColor: paint });

// Draws in `box`, unless `content` is what it shows already. `settings` is called again when the theme changes.
export function plot(box, label, content, settings) {
  const [before, shown] = [drawn.get(box), JSON.stringify(content)];
  if (before?.shown === shown) return before.chart;
  const { datasets, ...options } = settings();
  for (const { data } of datasets) data.sort((a, b) => a.x - b.x); // as Chart.js assumes of data that it does not parse
  let chart = before?.chart;
  if (chart) {
    Object.assign(chart, { data: { datasets }, options }).update();
  } else {
    const canvas = box.appendChild(element("canvas"));
    canvas.role = "img";
    chart = new Chart(canvas, { type: "line", data: { datasets }, options });
  }
  chart.canvas.ariaLabel = label;
  drawn.set(box, { chart, shown, again: () => plot(box, label, content, settings) });
  return chart;
}

// Gives `container` a captioned chart for each of `cards`, which are { name, value, note, label, content, settings }.
export function plotCards(container, cards) {
  const old = new Map([...container.children].map((figure) => [figure.dataset.name, figure]));
  const figures = cards.map(({ name }) => {
    const caption = element("figcaption", "", element("span", "", name), element("b"));
    const figure = old.get(name) ?? element("figure", "", caption, element("div", "plot"), element("small", "failed"));
    figure.dataset.name = name;
    old.delete(name);
    return figure;
  });
  for (const [, box] of [...old.values()].map((figure) => figure.children)) {
    drawn.get(box)?.chart.destroy();
    drawn.delete(box);
  }
  if (old.size || figures.some((each, index) => each !== container.children[index]))
    container.replaceChildren(...figures);
  cards.forEach(({ value, note, label, content, settings }, index) => {
    const [caption, box, small] = figures[index].children;
    [caption.lastChild.textContent, small.textContent] = [value, note ?? ""];
    plot(box, label, content, settings);
  });
}

// With as many digits as it takes to tell the labels apart.
function tickLabel(_, index, ticks) {
  let labels = ticks.map(({ value }) => number(value));
  for (let digits = 5; new Set(labels).size < ticks.length && digits <= 17; digits += 1) {
    labels = ticks.map(({ value }) => value.toPrecision(digits));
  }
  return labels[index];
}

export function axis(more = {}, ticks = {}) {
  const labels = { color: color("faint"), maxTicksLimit: 5, maxRotation: 0, callback: tickLabel, ...ticks };
  return {
    type: "linear",
    grid: { color: color("rule"), drawTicks: false },
    border: { display: false },
    ...more,
    ticks: { padding: 6, ...labels },
  };
}

export const stepAxis = (more) =>
  axis({ bounds: "data", suggestedMin: 0, grid: { display: false }, ...more }, { precision: 0, includeBounds: false });

// The words "NaN", "Infinity" and "-Infinity" break the line.
export function curve(label, points, paint, more = {}) {
  const data = points.map(([x, y]) => ({ x, y: typeof y === "number" ? y : null }));
  const isAlone = (index) => (data[index - 1]?.y ?? null) === null && (data[index + 1]?.y ?? null) === null;
  const hasLonePoints = data.some(({ y }, index) => y !== null && isAlone(index));
  const pointRadius = hasLonePoints ? data.map((_, index) => (isAlone(index) ? 2.5 : 0)) : 0;
  return { label, data, pointRadius, ...painted(paint), ...more };
}

export const curveTooltip = {
  callbacks: {
    title: ([item]) => `step ${count(item.raw.x)}`,
    label: (item) => `${item.dataset.label}: ${number(item.raw.word ?? item.raw.y)}`,
  },
};

followTheme(() => {
  colors = new Map();
  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  for (const each of [...drawn.values()]) Object.assign(each, { shown: null }).again();
});
