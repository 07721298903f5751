// Fills the Compare tab.

import {
  Table,
  badge,
  byId,
  count,
  duration,
  element,
  fill,
  fillMenu,
  isKnown,
  keepLoading,
  number,
  query,
  request,
  show,
  taskLink,
} from "./page.js";
import { axis, color, curve, curveTooltip, painted, plot, stepAxis } from "./plots.js";

const LIVE_REFRESH_MS = 5000;
const ENDED_REFRESH_MS = 60000;
const COLORS = 8;
const MOST_POINTS = 8000; // of all the gray curves together
const MOST_COLUMNS = 16; // of parameters, and of metrics
const ORDER = "";

const choice = {};
const table = new Table("rows", (line, row) => line.classList.toggle("chosen", Boolean(row.is_best)));
let view = null;
let picked = null; // the color's number for each highlighted row's key. Null until a person picks

const keyOf = (row) => String(row.ids ?? row.label);

function namesIn(part) {
  const first = part === "metrics" && view.objective ? [view.objective] : [];
  return [...new Set([...first, ...view.rows.flatMap((row) => Object.keys(row[part]))])].slice(0, MOST_COLUMNS);
}

// The first rows of the table, until a person picks others.
function highlights() {
  const first = () =>
    table
      .sorted()
      .filter((row) => row.curve.length)
      .slice(0, view.rows.length > COLORS ? 5 : COLORS);
  return picked ?? new Map(first().map((row, index) => [keyOf(row), index]));
}

function toggle(row) {
  picked = highlights();
  const free = [...Array(COLORS).keys()].find((index) => ![...picked.values()].includes(index));
  if (!picked.delete(keyOf(row))) picked.set(keyOf(row), free ?? picked.size % COLORS);
  table.change({});
}

function columns() {
  const pick = (row) => {
    const box = Object.assign(element("input"), { type: "checkbox", ariaLabel: `Highlight ${row.label}` });
    box.addEventListener("change", () => toggle(row));
    box.dataset.key = keyOf(row);
    return box;
  };
  const name = ({ label, ids: [run_id, task_id, map_index] = [], is_best }) =>
    element(
      "span",
      "",
      run_id ? taskLink(label, { ...query, run_id, task_id, map_index }) : label,
      is_best ? badge("best") : "",
    );
  const state = (row) => Object.assign(badge(row.state ?? "cleared"), { title: row.problem ?? "" });
  const group = (part, style) =>
    namesIn(part).map((title) => ({ key: `${part}.${title}`, title, style, value: (row) => row[part][title] }));
  const hasProblems = view.rows.some((row) => row.problem);
  return [
    { title: "", cell: pick },
    { key: "label", title: view.kind === "trials" ? "Trial" : "Run", value: (row) => row.label, cell: name },
    { key: "state", title: "State", value: (row) => row.state, cell: state },
    ...group("metrics", "number result"),
    ...group("parameters", "number"),
    { key: "step", title: "Steps", style: "number", value: (row) => row.step ?? undefined },
    {
      key: "seconds",
      title: "Took",
      style: "number",
      value: (row) => row.seconds,
      cell: (row) => (row.seconds ? duration(row.seconds) : "–"),
    },
    ...(hasProblems ? [{ title: "Problem", style: "wraps failed", cell: (row) => row.problem ?? "" }] : []),
  ];
}

function showOverlay(chosen) {
  const [rows, isLogarithmic] = [view.rows.filter((row) => row.curve.length), byId("logarithmic").checked];
  const most = Math.max(20, MOST_POINTS / rows.length);
  const line = (row) => {
    if (chosen.has(keyOf(row)))
      return curve(row.label, row.curve, color(`series-${chosen.get(keyOf(row))}`), { borderWidth: 2.2 });
    const stride = Math.ceil(row.curve.length / most);
    const points = row.curve.filter((_, index) => index % stride === 0 || index === row.curve.length - 1);
    return curve(row.label, points, `${color("faint")}55`, { borderWidth: 1, order: 1 });
  };
  plot(
    byId("overlay"),
    `${view.metric} by step, for each row of the table`,
    [rows.map((row) => row.curve), [...chosen], isLogarithmic],
    () => ({
      datasets: rows.map(line),
      scales: { x: stepAxis(), y: axis({ type: isLogarithmic ? "logarithmic" : "linear" }, { maxTicksLimit: 7 }) },
      plugins: { tooltip: curveTooltip },
    }),
  );
}

function showScatter(chosen) {
  const across = byId("across").value;
  const ordered = view.kind === "trials" || view.run_id ? view.rows : view.rows.toReversed();
  const found = ordered
    .map((row) => ({
      key: keyOf(row),
      label: row.label,
      given: across === ORDER ? row.label : row.parameters[across],
      y: row.metrics[view.metric],
    }))
    .filter(({ given, y }) => isKnown(given) && isKnown(y));
  const isNumeric = found.every(({ given }) => typeof given !== "boolean" && given !== "" && isFinite(given));
  const labels = [...new Set(found.map(({ given }) => String(given)))];
  const data = found.map((each) => ({
    ...each,
    x: isNumeric ? Number(each.given) : labels.indexOf(String(each.given)),
  }));
  data.sort((a, b) => a.x - b.x);
  const [low, high] = [data[0]?.x, data.at(-1)?.x];
  const paints = () =>
    data.map(({ key }) => (chosen.has(key) ? color(`series-${chosen.get(key)}`) : `${color("faint")}88`));
  const shortLabel = (index) => labels[index].replace(/^.{5,}(.{20})$/, "…$1");
  plot(
    byId("scatter"),
    `${view.metric} by ${across || "order"}`,
    [data, [...chosen], byId("logarithmic").checked],
    () => ({
      datasets: [
        {
          data,
          showLine: false,
          clip: false,
          pointRadius: data.map(({ key }) => (chosen.has(key) ? 5 : 3)),
          ...painted(paints()),
        },
      ],
      scales: {
        x: isNumeric
          ? axis({ type: low > 0 && high / low > 50 ? "logarithmic" : "linear" }, { maxTicksLimit: 6 })
          : axis({ type: "category", labels, offset: true, grid: { display: false } }, { callback: shortLabel }),
        y: axis({ type: byId("logarithmic").checked ? "logarithmic" : "linear" }, { maxTicksLimit: 7 }),
      },
      plugins: {
        tooltip: {
          callbacks: {
            title: ([{ raw }]) => raw.label,
            label: ({ raw }) => `${number(raw.y)}${across ? ` at ${number(raw.given)}` : ""}`,
          },
        },
      },
    }),
  );
}

function showCharts() {
  const chosen = highlights();
  for (const box of byId("rows").querySelectorAll("input")) {
    box.checked = chosen.has(box.dataset.key);
    box.className = box.checked ? `series-${chosen.get(box.dataset.key)}` : "";
  }
  showOverlay(chosen);
  showScatter(chosen);
}

function showChoices() {
  const kind = view.rows.length === 1 ? view.kind.slice(0, -1) : view.kind;
  const goal = view.objective ? `, for the ${view.maximizes ? "highest" : "lowest"} ${view.objective}` : "";
  fill("title", `${view.is_cut ? "The latest " : ""}${count(view.rows.length)} ${kind} of ${view.task_id}${goal}`);
  fillMenu(
    "task",
    view.tasks.map((task) => [task]),
    view.task_id,
  );
  fillMenu(
    "dag-run",
    [["", "All"], ...[...new Set([...view.dag_runs, view.run_id])].filter(Boolean).map((id) => [id])],
    view.run_id,
  );
  fillMenu("metric", view.metrics.length ? view.metrics.map((name) => [name]) : [["", "No metric"]], view.metric);
  const parameters = namesIn("parameters");
  const across = [choice.across, ...(view.run_id ? parameters : []), ORDER].find(
    (name) => name === ORDER || parameters.includes(name),
  );
  fillMenu("across", [[ORDER, view.kind.slice(0, -1)], ...parameters.map((name) => [name])], across);
  fill("result", view.metric || "Result");
  const unread = view.rows.filter((row) => row.is_unread).length;
  fill(
    "hint",
    unread ? `Reading ${count(unread)} more runs…` : "Tick a row to highlight its curve, and click a heading to sort.",
  );
}

table.onShown = showCharts;

const reload = keepLoading(async (isOvertaken) => {
  const { across, ...asked } = choice;
  const answer = await request("compared", asked);
  if (isOvertaken()) return null;
  if (answer.objective && (answer.objective !== view?.objective || !table.order)) {
    table.order = { key: `metrics.${answer.objective}`, direction: answer.maximizes ? -1 : 1 };
  }
  // A live run is read again each time. Until that is done, it keeps what it had.
  const before = new Map(answer.metric === view?.metric ? view.rows.map((row) => [keyOf(row), row]) : []);
  const isUnread = answer.rows.some((row) => row.is_unread);
  view = { ...answer, rows: answer.rows.map((row) => (row.is_unread && before.get(keyOf(row))) || row) };
  show("problem", "");
  document.querySelector("main").hidden = false;
  showChoices();
  table.show(columns(), view.rows);
  if (isUnread) return 0;
  return view.is_live ? LIVE_REFRESH_MS : ENDED_REFRESH_MS;
});

function onChange(id, act) {
  byId(id).addEventListener("change", ({ target }) => act(target.value));
}

function turnTo(changes) {
  Object.assign(choice, changes, { map_index: "" });
  Object.assign(table, { order: null, page: 0 });
  picked = null;
  reload();
}

onChange("task", (task_id) => turnTo({ task_id, run_id: "", scope: "", metric: "" }));
onChange("dag-run", (run_id) => turnTo({ task_id: view.task_id, run_id, scope: run_id ? "dag_run" : "all" }));
onChange("metric", (metric) => Object.assign(choice, { metric }) && reload());
onChange("across", (across) => Object.assign(choice, { across }) && showCharts());
onChange("logarithmic", showCharts);
