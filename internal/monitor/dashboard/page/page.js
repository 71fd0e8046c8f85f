// Polls /status and renders the pool. A figure that is stale or unknown is never shown as healthy.

import { formatBytes, formatCount, formatDuration, formatTime } from "./format.js";
import { History } from "./history.js";
import { JobCard } from "./jobs.js";
import { LinePlot } from "./plots.js";
import { Component, h, render } from "./third_party/preact.js";
import { Badge, fetchJSON, ShowMore, Table } from "./widgets.js";

const pollIntervalMs = 2000;
const requestTimeoutMs = 5000;

const hasKafkaError = (writer) => writer.jobs.some((job) => job.topics.some((topic) => topic.kafka_error));

function WriterBadge({ writer }) {
  if (writer.isStale) return h(Badge, { tone: "bad" }, `no status for ${formatDuration(writer.age_ms)}`);
  if (writer.isDisconnected) return h(Badge, { tone: "bad" }, "Kafka unreachable");
  return writer.not_ready ? [h(Badge, { tone: "bad" }, "not ready"), writer.not_ready] : h(Badge, { tone: "good" }, "ready");
}

const markIf = (isBad, text) => h("span", { class: isBad ? "error" : "" }, text);

const writerColumns = [
  ["Writer", (w) => w.service_id, "name"],
  ["State", (writer) => h(WriterBadge, { writer })],
  ["Jobs", (w) => `${w.jobs.length} of ${w.max_jobs}`, "number"],
  ["Failed", (w) => markIf(w.jobs_failed > 0, `${formatCount(w.jobs_failed)} of ${formatCount(w.jobs_finished)}`), "number"],
  ["Disk free", (w) => markIf(w.disk_free_bytes < w.disk_size_bytes / 10, formatBytes(w.disk_free_bytes)), "number"],
  ["Up for", (w) => formatDuration(w.uptime_s * 1000), "number"],
  ["Version", (w) => w.version, "dim"],
];

function Trend({ title, points, valueKey, formatValue, isStale }) {
  const values = points.map((point) => point[valueKey]);
  const latest = isStale ? null : (values.at(-1) ?? null);
  return h("figure", { class: "card", id: valueKey },
    h("figcaption", null, title, h("b", null, latest === null ? "unknown" : formatValue(latest))),
    h(LinePlot, { label: title, x: points.map((point) => point.time), y: values, isTime: true, isZeroBased: true, height: 110, formatValue }));
}

function WaitingStarts({ starts, nowMs }) {
  const columns = [
    ["File", (start) => start.file_name, "name"],
    ["Job", (start) => start.job_id, "dim wide"],
    ["Waiting for", (start) => formatDuration(nowMs - start.sent_time), "number"],
  ];
  const table = h(Table, { columns, rows: starts, getKey: (start) => start.job_id, getTone: () => "warn" });
  return h("section", { id: "waiting" }, h("h2", null, "Starts that wait for a free writer"), h("div", { class: "card" }, table));
}

class App extends Component {
  state = { filter: "", openKeys: new Set(), runCount: 20 };

  componentDidMount() {
    this.poll();
  }

  async poll() {
    clearTimeout(this.timer);
    try {
      const status = await fetchJSON(`status?recent=${this.state.runCount}`, requestTimeoutMs);
      this.setState({ status, receivedMs: Date.now(), error: null });
    } catch (error) {
      this.setState({ error: error.message });
    }
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.poll(), pollIntervalMs);
  }

  toggle = (key) => this.setState({ openKeys: this.state.openKeys.symmetricDifference(new Set([key])) });

  getAlerts() {
    const { status, error, receivedMs } = this.state;
    if (error) {
      const age = status ? ` The figures are ${formatDuration(Date.now() - receivedMs)} old, from ${formatTime(status.time)}.` : "";
      return [`No status from the writer (${error}).${age}`];
    }
    const isKafkaDown = status?.writers.some((w) => !w.silent && hasKafkaError(w));
    return [
      isKafkaDown && "Kafka is unreachable. Running jobs wait for it; their lag is unknown.",
      status?.not_ready && `Not ready for commands: ${status.not_ready}`,
      status?.pool_error && `The other writers are unknown: ${status.pool_error}`,
      ...(status?.writers ?? []).flatMap((w) => w.failing_handovers ?? []).slice(0, 3).map(({ path, error }) => `--on-finished fails for ${path}: ${error}`),
      status?.history_error && `Finished runs may be missing: ${status.history_error}`,
    ].filter(Boolean);
  }

  renderPool({ status, error, receivedMs, filter, openKeys, runCount }) {
    const elapsedMs = error ? Date.now() - receivedMs : 0;
    const nowMs = status.time + elapsedMs;
    const isStale = Boolean(error);
    const view = { filter, openKeys, toggle: this.toggle };
    const writers = status.writers.map((w, index) => ({
      ...w,
      isStale: isStale || w.silent,
      isDisconnected: hasKafkaError(w) || (index === 0 && Boolean(status.pool_error)),
      age_ms: w.age_ms + elapsedMs,
    }));
    const cards = writers.flatMap((writer) => writer.jobs.map((job) => h(JobCard, { key: job.job_id, job, writer, nowMs, view })));
    const onInput = (event) => this.setState({ filter: event.target.value });
    const showMoreRuns = () => this.setState({ runCount: 5 * runCount }, () => this.poll());
    return h("main", null,
      h("div", { id: "trends" },
        h(Trend, { title: "Throughput", points: status.history, valueKey: "bytes_per_second", formatValue: (n) => `${formatBytes(n)}/s`, isStale }),
        h(Trend, { title: "Lag, in messages", points: status.history, valueKey: "lag", formatValue: formatCount, isStale })),
      h("section", { id: "writers", class: "card" }, h(Table, { columns: writerColumns, rows: writers, getKey: (w) => w.service_id })),
      status.pool_waiting.length > 0 && h(WaitingStarts, { starts: status.pool_waiting, nowMs }),
      h("section", { id: "jobs" },
        h("div", { class: "heading" },
          h("h2", null, "Running"),
          h("input", { type: "search", value: filter, onInput, placeholder: "Filter by path, source, module, topic or condition", "aria-label": "Filter streams" })),
        cards.length ? cards : h("p", { class: "card dim" }, "No job is running. Start one with ", h("code", null, "nxwriter start STRUCTURE.json"), ".")),
      h("section", { id: "history" },
        h("h2", null, "Finished"),
        h("div", { class: "card" },
          status.recent.length ? h(History, { runs: status.recent, view }) : h("p", { class: "dim" }, "No run has finished yet."),
          h(ShowMore, { shownCount: status.recent.length, totalCount: status.recent_total, onClick: showMoreRuns }))));
  }

  render(_, state) {
    const alerts = this.getAlerts();
    return [
      alerts.length > 0 && h("div", { id: "alerts", role: "alert" }, alerts.map((text) => h("p", null, text))),
      h("header", null,
        h("img", { src: "icon.svg", alt: "", width: 28, height: 28 }),
        h("h1", null, "nxwriter"),
        state.status && h("span", { class: "dim" }, formatTime(state.status.time)),
        h("nav", null, h("a", { href: "status" }, "JSON"), h("a", { href: "metrics" }, "Metrics"))),
      state.status && this.renderPool(state),
    ];
  }
}

render(h(App), document.getElementById("app"));
