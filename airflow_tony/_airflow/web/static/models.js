// Fills the Models tab.

import {
  Table,
  badge,
  button,
  byId,
  count,
  element,
  facts,
  fill,
  fillMenu,
  isKnown,
  keepLoading,
  moment,
  number,
  request,
  show,
  taskLink,
} from "./page.js";
import { axis, color, painted, plotCards } from "./plots.js";

const REFRESH_MS = 30000;
const DAY_MS = 86400000;
const MOST_METRICS = 4;
const MOST_DOTS = 60;
const PUBLISHED = ["served", "earlier", "backfill"];
// How each state is drawn, and what the legend calls it.
const KINDS = [
  { states: ["served"], paint: "good", name: "Served", radius: 6 },
  { states: ["refused", "rejected"], paint: "bad", name: "Refused", radius: 4 },
  { states: ["rolled_back"], paint: "warn", name: "Rolled back", radius: 4 },
  { states: ["held", "outranked"], paint: "faint", name: "Not published", radius: 4 },
  { states: ["backfill"], paint: "other", name: "Backfill", radius: 3 },
  { states: ["earlier"], paint: "accent", name: "Earlier version", radius: 3 },
];

let view = null;
let folder = {};
let servedAfterAction = null; // its message goes when that changes
let chosen = null; // the name of the model whose provenance is shown. By default the served one

const served = () => view.models.find(({ state }) => state === "served");
const isOlder = (model) => Date.parse(model.data_date) < Date.parse(view.served_for);
const shownName = () => chosen ?? (served() ?? view.models[0])?.name;
const day = (date) => moment(date).replace(/( 00:00)?:\d\d UTC$/, "");
// A model that is no version has a long name, which begins with its state.
const title = (name) => (/^\d+$/.test(name) ? `version ${name}` : name);
const shortName = (name) => name.replace(/^([a-z]+)-(\d{8})T.*/, "$1-$2");

const versions = new Table("versions", (line, { name }) => {
  line.classList.toggle("chosen", name === shownName());
  line.addEventListener("click", () => choose(name));
});
const events = new Table("events");

function choose(name) {
  chosen = name;
  versions.change({});
  showModel();
}

// Those on validation data first.
function metricNames() {
  const names = [...new Set(view.models.flatMap(({ metrics }) => Object.keys(metrics)))];
  const isHeldOut = (name) => /^(val|eval|test)_/.test(name);
  return [...names.filter(isHeldOut), ...names.filter((name) => !isHeldOut(name))];
}

function ask(kind, model) {
  const [verb, current] = [kind === "promote" ? "Promote" : "Roll back", served()];
  const named = title(shortName(model.name));
  const replaces = current ? ` in place of version ${current.name}` : "";
  fill("question", kind === "promote" ? `Promote ${named}?` : `Roll back to ${named}?`);
  const effect =
    kind === "promote" && isOlder(model)
      ? `A version with later data has been served, so this model is published as a backfill and is not served.`
      : `The model of ${day(model.data_date)} is copied to the next version, which model servers then load${replaces}.`;
  fill("effect", effect);
  fill("confirm", verb);
  show("refusal", "");
  byId("form").reset();
  const [body, target] = [{ name: model.name, serving: current?.name ?? "none" }, folder];
  byId("form").onsubmit = async (event) => {
    event.preventDefault();
    const reason = byId("reason").value.trim();
    if (!reason) return show("refusal", "Give a reason.");
    byId("confirm").disabled = true;
    try {
      const { name, state } = await request(`versions/${kind}`, target, { ...body, reason });
      byId("dialog").close();
      show(
        "outcome",
        `${state === "served" ? `Version ${name} is now served` : `${name} is published`}. It is a copy of ${title(model.name)}.`,
      );
      [chosen, servedAfterAction] = [name, state === "served" ? name : current?.name];
    } catch (error) {
      show("refusal", error.message);
    }
    byId("confirm").disabled = false;
    reload();
  };
  byId("dialog").showModal();
}

function actionOf(model) {
  if (!view.may_edit || ["served", "promoted"].includes(model.state) || model.is_served_again) return "";
  const isEarlier = PUBLISHED.includes(model.state) || (model.state === "rolled_back" && isOlder(model));
  return isEarlier
    ? button("Roll back to this", () => ask("rollback", model))
    : button("Promote", () => ask("promote", model));
}

function showSummary() {
  const [current, target] = [served(), view.models.find(({ name }) => name === view.rollback_target)];
  fill("folder", view.folder[0]);
  fillMenu(
    "folders",
    view.folders.map((each) => [JSON.stringify(each), `${each[0]} (${each[1]})`]),
    JSON.stringify(view.folder),
  );
  byId("folders").hidden = view.folders.length < 2;
  const offer =
    view.may_edit && target && button(`Roll back to ${title(target.name)}`, () => ask("rollback", target), "primary");
  byId("actions").replaceChildren(offer || "");
  const figure = (name) => {
    const [own, before] = [current.metrics[name], target?.metrics[name]];
    const change =
      isKnown(own) && isKnown(before)
        ? ` ${own < before ? "−" : "+"}${number(+Math.abs(own - before).toPrecision(2))} on version ${target.name}`
        : "";
    return own === undefined ? null : element("span", "", number(own), element("small", "", change));
  };
  const named = current
    ? {
        Served: `version ${current.name}`,
        "Data date": day(current.data_date),
        ...Object.fromEntries(
          metricNames()
            .slice(0, 2)
            .map((name) => [name, figure(name)]),
        ),
      }
    : { Served: "no version yet" };
  fill("served", ...facts(named));
}

// At whole days, or at whole hours where all the dates are near each other.
function dateTicks(scale) {
  const unit = scale.max - scale.min > DAY_MS ? DAY_MS : DAY_MS / 24;
  const [step, first] = [
    Math.max(1, Math.ceil((scale.max - scale.min) / unit / 4)) * unit,
    Math.ceil(scale.min / unit) * unit,
  ];
  scale.ticks = Array.from({ length: Math.floor((scale.max - first) / step) + 1 }, (_, index) => ({
    value: first + index * step,
  }));
}

function trendCard(name) {
  const points = view.models
    .filter(({ metrics }) => isKnown(metrics[name]))
    .map((model) => ({ x: Date.parse(model.data_date), y: model.metrics[name], name: model.name, state: model.state }))
    .reverse()
    .sort((a, b) => a.x - b.x);
  const margin = Math.max((points.at(-1)?.x - points[0]?.x) / 25, DAY_MS / 24) || 0;
  const settings = () => ({
    datasets: [
      ...KINDS.filter(({ name }) => points.length < MOST_DOTS || name !== "Earlier version").map(
        ({ states, paint, radius }) => ({
          data: points.filter(({ state }) => states.includes(state)),
          showLine: false,
          clip: false,
          pointRadius: radius,
          pointHoverRadius: radius + 1,
          ...painted(color(paint)),
        }),
      ),
      { data: points.filter(({ state }) => PUBLISHED.includes(state)), pointRadius: 0, ...painted(color("accent")) },
    ],
    scales: {
      x: axis(
        {
          min: points[0]?.x - margin,
          max: points.at(-1)?.x + margin,
          afterBuildTicks: dateTicks,
          grid: { display: false },
        },
        { callback: day },
      ),
      y: axis({ grace: "5%" }),
    },
    plugins: {
      tooltip: {
        filter: (_, index) => index === 0,
        callbacks: {
          title: ([item]) => item && day(item.raw.x),
          label: ({ raw }) => `${title(shortName(raw.name))}: ${number(raw.y)}`,
        },
      },
    },
    onClick: (_, [item]) => item && choose(item.element.$context.raw.name),
  });
  const own = served()?.metrics[name];
  return {
    name,
    value: own === undefined ? "" : number(own),
    label: `${name} by data date`,
    content: points,
    settings,
  };
}

function showVersions() {
  const names = metricNames();
  plotCards(byId("trends"), names.slice(0, MOST_METRICS).map(trendCard));
  const kinds = KINDS.filter(({ states }) => names.length && view.models.some(({ state }) => states.includes(state)));
  fill("kinds", ...kinds.map(({ paint, name }) => element("li", `key-${paint}`, name)));
  const name = (model) => {
    const made = Object.assign(
      button(shortName(model.name), () => choose(model.name), "plain"),
      { title: model.name },
    );
    return element("span", "", made, model.source ? element("small", "", ` = ${shortName(model.source)}`) : "");
  };
  versions.show(
    [
      { key: "name", title: "Model", value: (model) => model.name, cell: name },
      { key: "state", title: "State", value: (model) => model.state, cell: (model) => badge(model.state) },
      {
        key: "date",
        title: "Data date",
        value: (model) => Date.parse(model.data_date),
        cell: (model) => day(model.data_date),
      },
      ...names.slice(0, MOST_METRICS).map((each) => ({
        key: `metrics.${each}`,
        title: each,
        style: "number",
        value: (model) => model.metrics[each],
      })),
      { title: "", style: "number", cell: actionOf },
    ],
    view.models,
  );
}

function showHistory() {
  const what = ({ kind, model, source }) => {
    const copied = `${title(shortName(source ?? ""))} as ${title(shortName(model))}`;
    const verb = {
      publish: /^(\d+$|backfill)/.test(model) ? "Published" : "Kept",
      reject: "Rejected",
      remove: "Removed",
    }[kind];
    return (
      { promote: `Promoted ${copied}`, rollback: `Rolled back to ${copied}` }[kind] ??
      `${verb} ${title(shortName(model))}`
    );
  };
  events.show(
    [
      { title: "When", style: "faint", cell: ({ time }) => moment(time) },
      { title: "What", cell: what },
      {
        title: "Who",
        style: "cut",
        cell: ({ by }) => Object.assign(element("span", "", by ?? "–"), { title: by ?? "" }),
      },
      { title: "Why", style: "wraps", cell: ({ reason }) => reason ?? "" },
    ],
    view.history,
  );
}

function comparisonTable({ baseline, overall, slices }) {
  const names = Object.keys(overall.new);
  const cell = (figures, name) => {
    const theirs =
      figures.served[name] === undefined ? "" : element("small", "", ` vs ${number(figures.served[name])}`);
    return element("td", "number", figures.new[name] === undefined ? "–" : number(figures.new[name]), theirs);
  };
  const row = (figures) =>
    element(
      "tr",
      "",
      element("td", "", figures.column ? `${figures.column} ${figures.value}` : "All rows"),
      element("td", "number", count(figures.rows)),
      ...names.map((name) => cell(figures, name)),
    );
  const first = element("th", "", baseline ? `Against ${title(shortName(baseline))}` : "The first model");
  const head = element("tr", "", first, ...["Rows", ...names].map((name) => element("th", "number", name)));
  return element("table", "", element("thead", "", head), element("tbody", "", ...[overall, ...slices].map(row)));
}

async function showModel() {
  const name = shownName();
  if (!name) return void (byId("model").hidden = true);
  const model = await request("version", { ...folder, name }).catch((error) => ({ problem: error.message }));
  if (name !== shownName()) return;
  const { comparison, airflow, action, ...known } = model.provenance ?? {};
  const pairs = (named) =>
    Object.entries(named ?? {})
      .map(([key, value]) => `${key} ${number(value)}`)
      .join(", ");
  const input = ([key, { uri, table, files, bytes }]) =>
    `${key}: ${table ? `${table.name} at ${table.snapshot}` : uri}${isKnown(files) ? ` (${count(files)} file${files === 1 ? "" : "s"}, ${count(bytes)} bytes)` : ""}`;
  const hours =
    isKnown(known.vcore_hours) && `${number(known.vcore_hours)} vcore-hours, ${number(known.gpu_hours ?? 0)} GPU-hours`;
  const digest = (text) => text && element("code", "", text);
  byId("model").hidden = false;
  fill("model-name", title(shortName(name)).replace(/^v/, "V"), model.state ? badge(model.state) : "");
  const failures = [model.problem, comparison?.problem, ...(comparison?.failures ?? [])].filter(Boolean);
  show("verdict", failures.join("\n") || (["refused", "held", "outranked"].includes(model.state) && action?.reason));
  byId("verdict").className = `alert ${model.state ?? "failed"}`;
  fill("comparison", comparison ? comparisonTable(comparison) : "");
  const named = {
    "Data date": model.data_date && day(model.data_date),
    "Airflow run": airflow && taskLink(`${airflow.dag_id}.${airflow.task_id}, ${airflow.run_id}`, airflow),
    Run: !airflow && known.run,
    "Copy of": action?.source && title(action.source),
    Metrics: pairs(known.metrics),
    Parameters: pairs(known.parameters),
    Steps: isKnown(known.step) && count(known.step),
    "Parent model": known.started_from,
    Inputs: Object.entries(known.inputs ?? {})
      .map(input)
      .join("\n"),
    Code: digest(known.code),
    Environment: digest(known.environment),
    Packages: digest(known.packages),
    Used: hours,
    Folder: model.uri,
    Provenance: model.uri && !model.provenance && "None is recorded. Another tool has written this version.",
  };
  fill("provenance", ...facts(named));
}

const reload = keepLoading(async (isOvertaken) => {
  const answer = await request("versions", folder);
  if (isOvertaken()) return null;
  view = answer;
  if (served()?.name !== servedAfterAction) show("outcome", "");
  folder = { folder: view.folder[0], conn_id: view.folder[1] };
  show("problem", view.notice);
  document.querySelector("main").hidden = false;
  const model = showModel(); // which is fetched while the rest is drawn
  for (const part of [showSummary, showVersions, showHistory]) part();
  await model;
  return REFRESH_MS;
});

byId("cancel").addEventListener("click", () => byId("dialog").close());
byId("folders").addEventListener("change", ({ target }) => {
  const [uri, conn_id] = JSON.parse(target.value);
  [folder, chosen] = [{ folder: uri, conn_id }, null];
  show("outcome", "");
  reload();
});
