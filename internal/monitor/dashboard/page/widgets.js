// Components that the sections share. Preact renders every string as a text node.

import { formatCount } from "./format.js";
import { Component, h } from "./third_party/preact.js";

export const Badge = ({ tone, children }) => h("span", { class: `badge ${tone}` }, children);

// In order of urgency.
export const conditionTones = {
  rejecting: "bad", stalled: "bad", alarm: "bad", disconnected: "bad", misdated: "warn", silent: "warn", unknown: "unknown", ok: "good",
};

export function ConditionCounts({ counts }) {
  const present = Object.entries(conditionTones).filter(([name]) => counts[name] > 0);
  return present.map(([name, tone]) => h(Badge, { tone }, `${formatCount(counts[name])} ${name}`));
}

// A column is [heading, row => content, class]. On a narrow screen each cell is labelled with its heading.
// renderDetail(row), if it returns something, fills a row of its own below.
export function Table({ columns, rows, getKey, getTone = () => "", renderDetail = () => null }) {
  function renderRow(row) {
    const key = getKey(row);
    const detail = renderDetail(row);
    const cells = columns.map(([heading, render, kind]) => h("td", { class: kind, "data-label": heading }, render(row)));
    return [
      h("tr", { key, class: getTone(row) }, cells),
      detail && h("tr", { key: `${key} detail`, class: "detail" }, h("td", { colSpan: columns.length }, detail)),
    ];
  }
  const headings = columns.map(([heading, , kind]) => h("th", { class: kind }, heading));
  return h("table", null, h("thead", null, h("tr", null, headings)), h("tbody", null, rows.flatMap(renderRow).filter(Boolean)));
}

export function Warnings({ warnings, open }) {
  if (!warnings?.length) return null;
  const items = warnings.map((text) => h("li", null, text));
  return h("details", { class: "warnings", open }, h("summary", null, `Warnings (${formatCount(warnings.length)})`), h("ul", null, items));
}

export function ShowMore({ shownCount, totalCount, onClick }) {
  if (shownCount >= totalCount) return null;
  const button = h("button", { type: "button", onClick }, "Show more");
  return h("p", { class: "more dim" }, `${formatCount(shownCount)} of ${formatCount(totalCount)} shown. `, button);
}

export async function fetchJSON(url, timeoutMs) {
  const response = await fetch(url, { signal: AbortSignal.timeout(timeoutMs) });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

// Loads props.url, again after each props.intervalMs if that is given, and renders it with props.render.
export class Remote extends Component {
  isMounted = true;

  async componentDidMount() {
    try {
      this.setState({ data: await fetchJSON(this.props.url, 20e3), error: null });
    } catch (error) {
      this.setState({ data: null, error: error.message });
    }
    if (this.isMounted && this.props.intervalMs) this.timer = setTimeout(() => this.componentDidMount(), this.props.intervalMs);
  }

  componentWillUnmount() {
    this.isMounted = false;
    clearTimeout(this.timer);
  }

  render({ render }, { data, error }) {
    return data ? render(data) : h("p", { class: "dim" }, error ? `Not available: ${error}` : "Loading…");
  }
}
