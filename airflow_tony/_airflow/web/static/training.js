// Fills the Training tab.

import {
  airflowWindow,
  badge,
  byId,
  count,
  duration,
  element,
  facts,
  fill,
  fillMenu,
  isKnown,
  keepLoading,
  link,
  moment,
  number,
  query,
  request,
  show,
  taskLink,
} from "./page.js";
import { axis, color, curve, curveTooltip, painted, plot, plotCards, stepAxis } from "./plots.js";

const REFRESH_MS = 4000;
const ENDED_REFRESH_MS = 15000; // a Clear may follow
const LATE_SECONDS = 5;
const STALE_SECONDS = 20;
const LEAST_STALL_SECONDS = 15; // more than lies between two records of the progress
const STALL_PAUSES = 3;
const QUIET_SECONDS = 600;
const ENDED = ["succeeded", "failed", "killed", "lost"];
const EVENTS = "tony";
const TIME_PARTS = {
  queue: "Queue",
  start: "Start",
  input: "Input wait",
  compute: "Compute",
  steps: "Compute and input",
  checkpoints: "Checkpoints",
  unreported: "Running, with no step reported",
};
const MARK_COLORS = { start: "accent", restart: "warn", checkpoint: "good", end: "text" };

let shownRun = null;
let chosenStart = ""; // the latest, until one is picked

const speed = (steps) => (steps >= 1 ? `${number(+steps.toPrecision(3))} steps/s` : `${(1 / steps).toFixed(1)} s/step`);
const outOf = (part, whole) =>
  element("span", "", count(part), whole ? element("small", "", ` of ${count(whole)}`) : "");
const tryOf = (run, claim) => run.applications.find((each) => each.claim === claim)?.try ?? claim;

function showSummary(run) {
  fill("state", badge(run.state));
  fill("run", run.run);
  const board = new URL(`open/tensorboard${location.search}`, location.href).href;
  fill("links", link("YARN application", run.application_page), link("TensorBoard", board));
  const step = (value) => (value === null ? "yes" : `step ${count(value)}`);
  const named = {
    Restarts: run.applications.reduce((sum, each) => sum + each.restarts, 0),
    Checkpoint: run.checkpoint && step(run.checkpoint_step),
    "Resumed from": run.resumed_from && step(run.resumed_from_step),
    Application: run.application_id,
    "Waiting for YARN": run.queued_because,
    "Started from": run.started_from,
    Output: run.output,
    Published: run.published,
    "Not served": !run.published && run.verdict_reason,
    Trials: run.study && taskLink(`Compare ${count(run.study.trials)} trials`, query, "/plugin/compare"),
  };
  fill("facts", ...facts(named));
  show("failure", run.failure?.message);
}

function showProgress(run) {
  const { steps_per_second: rate, epoch, epochs, slowest, is_busy, ...progress } = run.progress ?? {};
  const total = run.step <= progress.total_steps ? progress.total_steps : null;
  const isStepping = run.state === "running" && isKnown(progress.step_age_seconds);
  const [age, quiet] = [progress.step_age_seconds, progress.quiet_seconds].map((each) => each + run.vitals_age_seconds);
  const pause = run.step === total ? null : progress.longest_pause_seconds; // which says nothing of an export
  const isStalled = isStepping && !is_busy && pause && age > Math.max(LEAST_STALL_SECONDS, STALL_PAUSES * pause);
  const isWatched = run.state === "running" && run.progress && !run.study;
  const advice = "The script may be hung. Set stall_timeout to have it restarted with its stacks in the log.";
  const silence = isStalled
    ? `no step for ${duration(age)}, and the longest pause until now was ${duration(pause)}`
    : isWatched && quiet > QUIET_SECONDS && `no step and no output for ${duration(quiet)}`;
  show("stalled", silence && `There has been ${silence}. ${advice}`);
  Object.assign(byId("done"), { hidden: !total, max: total || 1, value: run.step ?? 0, className: run.state });
  const lag = slowest && `${duration(slowest.lag_seconds)} ${slowest.is_input ? "more input wait" : "behind"} a step`;
  const named = {
    Step: isKnown(run.step) && outOf(run.step, total),
    Epoch: epoch ? outOf(epoch, epochs) : isKnown(run.metrics.epoch) && number(run.metrics.epoch),
    Speed: rate && speed(rate),
    "Time left":
      isStepping && total && rate && (isStalled ? "unknown" : duration(Math.ceil((total - run.step) / rate))),
    "Last step": isStepping && element("span", isStalled ? "late" : "", `${duration(Math.round(age))} ago`),
    "Last output": isWatched && !isStepping && `${duration(Math.round(quiet))} ago`,
    "Slowest worker": slowest && element("span", "", slowest.task, element("small", "", ` ${lag}`)),
  };
  fill("progress", ...facts(named));
}

function showTime({ time_spent, study }) {
  const parts = Object.keys(TIME_PARTS).filter((name) => time_spent[name] > 0 && !study); // whose trials overlap
  const total = parts.reduce((sum, name) => sum + time_spent[name], 0);
  const share = (name) => `${duration(time_spent[name])} (${Math.round((100 * time_spent[name]) / total)}%)`;
  const bar = (name) => {
    const made = element("span", `part-${name}`);
    made.style.width = `${(100 * time_spent[name]) / total}%`;
    return made;
  };
  byId("time").hidden = !parts.length;
  fill("time-bar", ...parts.map(bar));
  fill(
    "time-parts",
    ...parts.map((name) => element("li", `part-${name}`, `${TIME_PARTS[name]} `, element("b", "", share(name)))),
  );
}

function metricCard(run, name) {
  const points = run.curves[name] ?? [];
  const earlier = run.earlier_curves
    .filter(([, curves]) => curves[name])
    .map(([which, curves]) => [which, curves[name]]);
  const breaks = points.filter(([, value]) => typeof value === "string");
  const words = [...new Set(breaks.map(([, word]) => number(word)))].join(", ");
  const settings = () => ({
    datasets: [
      curve(name, points, color("accent"), points.length < 40 ? { pointRadius: 2 } : {}),
      ...earlier.map(([which, own]) =>
        curve(`try ${which}`, own, color("faint"), { borderDash: [3, 3], borderWidth: 1 }),
      ),
      {
        label: name,
        data: breaks.length ? points.map(([x, word]) => ({ x, y: typeof word === "string" ? 1 : null, word })) : [],
        yAxisID: "breaks",
        fill: "origin",
        pointRadius: 2,
        borderColor: color("bad"),
        backgroundColor: `${color("bad")}44`,
      },
    ],
    scales: { x: stepAxis(), y: axis(), breaks: { display: false, min: 0, max: 1 } },
    plugins: { tooltip: curveTooltip },
  });
  return {
    name,
    value: points.length ? number(run.metrics[name] ?? points.at(-1)[1]) : "", // the status has null for infinity too
    note: breaks.length ? `${words}: first at step ${count(breaks[0][0])}` : "",
    label: `${name} by step`,
    content: [points, earlier],
    settings,
  };
}

function showMetrics(run) {
  const names = [...new Set([run.curves, ...run.earlier_curves.map(([, each]) => each)].flatMap(Object.keys))];
  const others = Object.entries(run.metrics).filter(([name]) => !Object.hasOwn(run.curves, name));
  plotCards(
    byId("curves"),
    names.map((name) => metricCard(run, name)),
  );
  const none = names.length || others.length ? "" : element("span", "faint", "The job has reported no metrics.");
  const dashed = run.earlier_curves.some(([, curves]) => Object.keys(curves).length);
  const legend = dashed ? element("span", "faint", "Dashed curves are from before the run started afresh.") : "";
  fill(
    "other-metrics",
    ...facts(Object.fromEntries(others.map(([name, value]) => [name, number(value)]))),
    none,
    legend,
  );
}

function taskRow(task, run) {
  const size = (mib) => (mib < 1024 ? `${mib} MiB` : `${(mib / 1024).toFixed(1)} GiB`);
  const isAlive = ["starting", "running"].includes(task.state);
  const silence = (task.silent_seconds ?? NaN) + (run.vitals_age_seconds > STALE_SECONDS ? run.vitals_age_seconds : 0);
  const usage = (used, asked, how) => element("td", "", used, element("span", "faint", ` of ${asked}${how}`));
  const [memory, cores] = isAlive ? [task.memory_mib, task.cores] : [task.peak_memory_mib, task.mean_cores];
  const isMeasured = typeof memory === "number";
  const vcores = `${task.asked_cores} vcore${task.asked_cores === 1 ? "" : "s"}`;
  const heartbeat = isAlive && silence >= 0 ? `${duration(Math.round(silence))} ago` : "–";
  return element(
    "tr",
    "",
    element("td", "", task.name, task.name === run.progress?.slowest?.task ? badge("slowest") : ""),
    element("td", task.state, task.state),
    element("td", "", task.host ?? "–"),
    element("td", "", isKnown(task.step) ? count(task.step) : "–"),
    element("td", "", task.steps_per_second ? speed(task.steps_per_second) : "–"),
    element("td", isAlive && silence > LATE_SECONDS ? "late" : "", heartbeat),
    usage(isMeasured ? size(memory) : "–", size(task.asked_memory_mib), isMeasured && !isAlive ? " at peak" : ""),
    usage(isMeasured ? cores.toFixed(2) : "–", vcores, isMeasured && !isAlive ? " on average" : ""),
  );
}

function showTries({ airflow_tries: tries, applications = [] }) {
  const row = ({ number: which, state, start_ms, end_ms, claim, has_attached, problem }) => {
    const own = claim && !has_attached ? applications.filter((each) => each.try === which && each.claim >= claim) : [];
    const id = applications.find((each) => each.claim === claim)?.id;
    const job = id ? `${has_attached ? "Attached to" : "Submitted"} ${id}` : "–";
    return element(
      "tr",
      "",
      element("td", "", taskLink(`Try ${which}`, query, `?try_number=${which}`)),
      element("td", "", badge(state ?? "cleared")),
      element("td", "", start_ms ? moment(start_ms) : "–"),
      element("td", "", start_ms && end_ms > start_ms ? duration((end_ms - start_ms) / 1000) : "–"),
      element("td", "", own.length ? own.reduce((sum, each) => sum + each.restarts, 0) : "–"),
      element("td", problem ? "wraps failed" : "wraps", problem ? `Could not submit: ${problem}` : job),
    );
  };
  const problem = tries.at(-1)?.problem;
  show("submit-error", problem && `Try ${tries.at(-1).number} could not submit its job.\n${problem}`);
  byId("history").hidden = !tries.length;
  fill("tries", ...tries.map(row).reverse());
}

// A row for each application, each from its own beginning, since a Clear may come days later.
function showTimeline(run) {
  const rows = run.applications.map(({ claim }, y) => {
    const own = run.marks.filter((mark) => mark.claim === claim);
    const end = Math.max(own.at(-1).time_ms, (claim === run.tries && run.now_ms) || 0);
    const since = (time) => (time - own[0].time_ms) / 1000;
    return {
      span: [
        { x: 0, y },
        { x: since(end), y },
      ],
      marks: own.map((mark) => ({ ...mark, x: since(mark.time_ms), y })),
    };
  });
  const longest = Math.max(...rows.map(({ span }) => span[1].x));
  const [unit, name] = longest < 300 ? [1, "s"] : longest < 18000 ? [60, "min"] : [3600, "h"];
  const scaled = (points) => points.map((point) => ({ ...point, x: point.x / unit }));
  byId("timeline").style.height = `${36 + 24 * rows.length}px`;
  plot(byId("timeline"), "Tries over time", rows, () => ({
    datasets: [
      ...Object.entries(MARK_COLORS).map(([kind, paint]) => ({
        data: scaled(rows.flatMap(({ marks }) => marks.filter((mark) => mark.kind === kind))),
        showLine: false,
        clip: false,
        ...(kind === "checkpoint"
          ? { pointRadius: 3 }
          : { pointStyle: "line", rotation: 90, radius: 8, hoverRadius: 9, borderWidth: 3 }),
        ...painted(color(paint)),
      })),
      ...rows.map(({ span }) => ({
        data: scaled(span),
        borderWidth: 10,
        pointRadius: 0,
        pointHoverRadius: 0,
        ...painted(color("rule")),
      })),
    ],
    scales: {
      x: axis(
        { min: 0, grid: { display: false } },
        { maxTicksLimit: 9, precision: 0, callback: (value) => `${value} ${name}` },
      ),
      y: {
        type: "category",
        labels: run.applications.map((each) => `Try ${each.try}`),
        offset: true,
        grid: { display: false },
        border: { display: false },
        ticks: { color: color("faint") },
      },
    },
    plugins: {
      tooltip: {
        filter: ({ raw }) => raw.text,
        callbacks: { title: () => "", label: ({ raw }) => raw.text.slice(0, 120) },
      },
    },
  }));
  const lines = run.marks.flatMap((mark, index) => {
    const isCheckpoint = (other) => mark.kind === "checkpoint" && run.marks[other]?.kind === "checkpoint";
    const text = mark.text + (isCheckpoint(index - 1) ? " (earlier checkpoints are not listed)" : "");
    const cells = [element("td", "faint", moment(mark.time_ms)), element("td", `wraps ${mark.kind}`, text)];
    return isCheckpoint(index + 1) ? [] : [element("tr", "", ...cells)];
  });
  fill("marks", ...lines.reverse());
}

async function showLogs() {
  const [source, start, view] = [byId("source").value, chosenStart, byId("lines")];
  const tail = await request("logs", { source, start }).catch((error) => ({ lines: [error.message], starts: [] }));
  if (source !== byId("source").value || start !== chosenStart) return;
  const starts = tail.starts.map(({ id, epoch: [claim, attempt, turn], number: start }) => {
    const takeover = (attempt > 1 ? `, attempt ${attempt}` : "") + (turn ? `, coordinator ${turn + 1}` : "");
    return [id, `Try ${tryOf(shownRun, claim)}${takeover}, start ${start}`];
  });
  fillMenu("start", starts, tail.start);
  byId("start").hidden = !starts.length;
  const wasAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 30;
  const note = tail.is_cut ? [`… Only the end is shown. \`tony logs ${shownRun.run}\` shows more.`] : [];
  fill("lines", [...note, ...tail.lines].join("\n") || "No output.");
  if (wasAtEnd) view.scrollTop = view.scrollHeight;
}

function showLogSources(run) {
  const [chosen, names] = [byId("source").value, [EVENTS, ...run.tasks.map((task) => task.name)]];
  const preferred = [chosen, run.failure?.task, run.chief, EVENTS].find((name) => names.includes(name));
  fillMenu(
    "source",
    names.map((name) => [name, name === EVENTS ? "events" : name]),
    preferred,
  );
}

function followAnchor(run) {
  const anchor = (airflowWindow() ?? window).location.hash;
  if (anchor === "#logs") byId("logs").scrollIntoView();
  const advice = `Install airflow-tony[tensorboard] on Airflow's API server, or run \`tony tensorboard ${run.run}\`.`;
  show(
    "no-tensorboard",
    anchor === "#tensorboard" && `The job's own TensorBoard runs only while the job does. ${advice}`,
  );
}

byId("source").addEventListener("change", showLogs);
byId("start").addEventListener("change", ({ target }) => {
  chosenStart = target.selectedIndex === target.length - 1 ? "" : target.value;
  showLogs();
});

keepLoading(async () => {
  const run = await request("run");
  show("problem", !run.airflow_tries.at(-1)?.problem && run.notice);
  if (run.notice) {
    if (!shownRun) showTries(run);
    return REFRESH_MS;
  }
  const isFirst = !shownRun;
  shownRun = run;
  document.querySelector("main").hidden = byId("details").hidden = false;
  for (const part of [showSummary, showProgress, showTime, showMetrics, showTries, showTimeline, showLogSources])
    part(run);
  fill("tasks", ...run.tasks.map((task) => taskRow(task, run)));
  await showLogs();
  if (isFirst) followAnchor(run);
  return ENDED.includes(run.state) ? ENDED_REFRESH_MS : REFRESH_MS;
});
