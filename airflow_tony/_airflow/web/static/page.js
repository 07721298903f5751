// What the pages share. Text from a job only ever becomes text nodes.

const DEADLINE_MS = 60000;
const ROWS_A_PAGE = 25;
const AIRFLOW = new URL("../", location.href);

export const query = Object.fromEntries(new URLSearchParams(location.search));
export const byId = (id) => document.getElementById(id);
export const isKnown = (value) => value !== null && value !== undefined;

export function element(name, className, ...children) {
  const made = document.createElement(name);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// Leaves alone what has not changed, so that a selection or a scroll position outlasts a refresh.
export function fill(id, ...children) {
  const [target, fresh] = [byId(id), byId(id).cloneNode()];
  fresh.append(...children);
  if (!target.isEqualNode(fresh)) target.replaceChildren(...fresh.childNodes);
}

export function show(id, text) {
  byId(id).hidden = !text;
  fill(id, text || "");
}

export function fillMenu(id, choices, chosen) {
  fill(id, ...choices.map(([value, text]) => new Option(text ?? value, value)));
  byId(id).value = chosen;
}

export function facts(named) {
  const known = Object.entries(named).filter(([, value]) => isKnown(value) && value !== false && value !== "");
  return known.map(([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value)));
}

export const badge = (state) => element("span", `badge ${state}`, state.replaceAll("_", " "));
export const count = (value) => value.toLocaleString("en");
export const moment = (time) => new Date(time).toISOString().replace(/T(.*)\..*/, " $1 UTC");

const SMALL = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });

export function number(value) {
  if (value === null) return "NaN";
  if (typeof value !== "number") return String(value).replace(/^(-?)Infinity$/, "$1∞");
  const size = Math.abs(value);
  if (size >= 1e7 || (size > 0 && size < 1e-3)) return value.toExponential(2);
  return size < 1000 ? SMALL.format(value) : count(Math.round(value));
}

export function duration(seconds) {
  if (seconds < 0.9995) return seconds > 0 ? `${Math.max(1, Math.round(seconds * 1000))} ms` : "0 s";
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export function airflowWindow() {
  try {
    return parent !== window && parent.document ? parent : null;
  } catch {
    return null;
  }
}

// Light or dark as Airflow is, with its font and its brand's color.
export function followTheme(redraw) {
  const [outer, root] = [airflowWindow()?.document, document.documentElement];
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => {
    root.classList.toggle("dark", outer ? outer.documentElement.classList.contains("dark") : prefersDark.matches);
    if (outer) {
      const style = getComputedStyle(outer.body);
      root.style.setProperty("--font", style.fontFamily);
      root.style.setProperty("--brand", style.getPropertyValue("--chakra-colors-brand-solid"));
    }
    redraw();
  };
  if (outer) new MutationObserver(apply).observe(outer.documentElement, { attributeFilter: ["class"] });
  prefersDark.addEventListener("change", apply);
  apply();
}

export async function request(route, more = {}, body = undefined) {
  const sent = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const signal = AbortSignal.timeout(body ? 10 * DEADLINE_MS : DEADLINE_MS); // an action copies a model
  const response = await fetch(`${route}?${new URLSearchParams({ ...query, ...more })}`, { signal, ...sent });
  const answer = await response.json().catch(() => ({}));
  if (response.ok) return answer;
  throw new Error(typeof answer.detail === "string" ? answer.detail : `Airflow answered HTTP ${response.status}.`);
}

// Calls `load` now, and again after the milliseconds that it returns. The result has it called at once.
// `load` gets a function that tells whether a later call has overtaken it.
export function keepLoading(load) {
  let turn = 0;
  async function reload() {
    const own = (turn += 1);
    const pause = await load(() => own !== turn).catch((error) => show("problem", error.message));
    // A frame comes only while the tab is in view.
    setTimeout(() => requestAnimationFrame(() => own === turn && reload()), pause ?? 10000);
  }
  reload();
  return reload;
}

// Airflow's frame may neither open windows nor navigate, so Airflow's own window does.
export function link(text, url, { isNewWindow = true } = {}) {
  if (!/^https?:\/\//.test(url ?? "")) return "";
  const made = Object.assign(element("a", "", text), {
    href: url,
    rel: "noreferrer",
    target: isNewWindow ? "_blank" : "",
  });
  made.addEventListener("click", (event) => {
    const outer = airflowWindow();
    event.stopPropagation();
    if (!outer) return;
    event.preventDefault();
    outer.setTimeout(outer.open.bind(outer, url, ...(isNewWindow ? ["_blank", "noreferrer"] : ["_self"])));
  });
  return made;
}

export function taskLink(text, { dag_id, run_id, task_id, map_index }, rest = "/plugin/training") {
  const [dag, run, task] = [dag_id, run_id, task_id].map(encodeURIComponent);
  const mapped = /^\d+$/.test(map_index) ? `/mapped/${map_index}` : "";
  return link(text, `${AIRFLOW}dags/${dag}/runs/${run}/tasks/${task}${mapped}${rest}`, { isNewWindow: false });
}

export function button(text, onClick, className = "") {
  const made = Object.assign(element("button", className, text), { type: "button" });
  made.addEventListener("click", (event) => {
    event.stopPropagation();
    onClick();
  });
  return made;
}

const asText = new Intl.Collator("en", { numeric: true });

// A table that sorts by any column and shows a page of rows at a time.
// A column is { key, title, value(row), cell(row) }, and one without `value` does not sort.
export class Table {
  constructor(id, decorate = () => {}) {
    Object.assign(this, { target: byId(id), decorate, order: null, page: 0 });
  }

  show(columns, rows) {
    Object.assign(this, { columns, rows });
    const pages = Math.max(1, Math.ceil(rows.length / ROWS_A_PAGE));
    const first = (this.page = Math.min(this.page, pages - 1)) * ROWS_A_PAGE;
    const lines = this.sorted()
      .slice(first, first + ROWS_A_PAGE)
      .map((row) => {
        const text = (value) => (value === undefined ? "–" : number(value));
        const cells = columns.map((each) => element("td", each.style, each.cell?.(row) ?? text(each.value(row))));
        const line = element("tr", "", ...cells);
        this.decorate(line, row);
        return line;
      });
    const head = element("thead", "", element("tr", "", ...columns.map((column) => this.heading(column))));
    const turn = (text, by) =>
      Object.assign(
        button(text, () => this.change({ page: this.page + by })),
        {
          disabled: this.page + by < 0 || this.page + by >= pages,
        },
      );
    const range = `${count(first + 1)}–${count(first + lines.length)} of ${count(rows.length)}`;
    const pager = pages > 1 ? element("nav", "pager", turn("Previous", -1), range, turn("Next", 1)) : "";
    const [left, focused] = [this.target.firstChild?.scrollLeft ?? 0, this.controls().indexOf(document.activeElement)];
    this.target.replaceChildren(
      element("div", "wide", element("table", "", head, element("tbody", "", ...lines))),
      pager,
    );
    this.target.firstChild.scrollLeft = left;
    this.controls()[focused]?.focus({ preventScroll: true });
    this.onShown?.();
  }

  controls() {
    return [...this.target.querySelectorAll("button, input, a")];
  }

  change(changes) {
    Object.assign(this, changes).show(this.columns, this.rows);
  }

  heading({ key, title, value, style }) {
    if (!value) return element("th", style, title);
    const direction = this.order?.key === key ? this.order.direction : 0;
    const sort = () => this.change({ order: { key, direction: direction === 1 ? -1 : 1 }, page: 0 });
    const made = element("th", style, button(title, sort, "plain"));
    if (direction) made.setAttribute("aria-sort", direction === 1 ? "ascending" : "descending");
    return made;
  }

  // Numbers sort as numbers even where they are text, as a variable's are. What is missing comes last.
  sorted() {
    const value = this.columns.find(({ key }) => key === this.order?.key)?.value;
    if (!value) return this.rows;
    const keyed = this.rows.map((row) => [value(row), row]);
    const compare = (a, b) => (a === "" || b === "" || isNaN(a - b) ? asText.compare(a, b) : a - b);
    const known = keyed.filter(([key]) => isKnown(key)).sort(([a], [b]) => this.order.direction * compare(a, b));
    return [...known, ...keyed.filter(([key]) => !isKnown(key))].map(([, row]) => row);
  }
}
