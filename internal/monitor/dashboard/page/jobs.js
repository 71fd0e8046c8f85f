// The card of a running job, with its topics and streams.

import { formatBytes, formatCount, formatDuration, formatLastValue, formatRate, formatTime } from "./format.js";
import { Preview } from "./plots.js";
import { Component, h } from "./third_party/preact.js";
import { Badge, ConditionCounts, conditionTones, Remote, ShowMore, Table, Warnings } from "./widgets.js";

const previewIntervalMs = 4000;
const pageRowCount = 100;
const urgency = Object.keys(conditionTones);

const countErrors = (topic) =>
  (topic.partitions ?? []).reduce((sum, p) => sum + p.too_short + p.malformed + p.kafka_errors + p.gaps, 0);

function Topics({ topics, isStale }) {
  const ifCurrent = (render) => (topic) => (isStale || topic.kafka_error ? "unknown" : render(topic));
  const columns = [
    ["Topic", (t) => [t.name, t.missing && h(Badge, { tone: "bad" }, "missing")], "name"],
    ["Messages", (t) => formatCount(t.messages), "number"],
    ["Messages/s", ifCurrent((t) => formatRate(t.messages_per_second)), "number"],
    ["Throughput", ifCurrent((t) => `${formatBytes(t.bytes_per_second)}/s`), "number"],
    ["Lag", ifCurrent((t) => formatCount(t.lag)), "number"],
    ["Latency", ifCurrent((t) => (t.messages ? formatDuration(t.kafka_latency_ms) : "")), "number"],
    ["Errors", (t) => formatCount(countErrors(t)), "number"],
  ];
  const getTone = (t) => (t.missing || t.kafka_error ? "bad" : countErrors(t) > 0 ? "warn" : "");
  return h(Table, { columns, rows: topics.toSorted((a, b) => a.name.localeCompare(b.name)), getKey: (t) => t.name, getTone });
}

// The states in which a shard's rate and lag are not current.
const inactiveShardTones = { unassigned: "warn", unknown: "unknown", disk_full: "bad", failed: "bad", closed: "good" };

function Shards({ shards, isStale }) {
  const getState = (shard) => (isStale ? "unknown" : shard.state);
  const getTone = (shard) => inactiveShardTones[getState(shard)] ?? (shard.state === "writing" ? "good" : "info");
  const ifCurrent = (render) => (shard) => (getState(shard) in inactiveShardTones ? "" : render(shard));
  const columns = [
    ["Shard", (s) => s.number, "name"],
    ["State", (s) => h(Badge, { tone: getTone(s) }, getState(s))],
    ["Writer", (s) => s.service_id, "dim"],
    ["Size", (s) => formatBytes(s.size_bytes), "number"],
    ["Throughput", ifCurrent((s) => `${formatBytes(s.bytes_per_second)}/s`), "number"],
    ["Lag", ifCurrent((s) => formatCount(s.lag)), "number"],
  ];
  return h(Table, { columns, rows: shards, getKey: (s) => s.number, getTone });
}

const getStreamKey = (stream) => `${stream.path} ${stream.module}`;

// The filter and the open previews belong to the page, so that they outlast a switch to the next job.
class Streams extends Component {
  state = { rowCount: pageRowCount };

  render({ jobId, streams, nowMs, view: { filter, openKeys, toggle } }, { rowCount }) {
    const words = filter.toLowerCase().split(" ").filter(Boolean);
    const getRank = (s) => 2 * urgency.indexOf(s.condition) + (s.companion ? 1 : 0);
    const matching = streams
      .filter((s) => words.every((word) => `${s.path} ${s.topic} ${s.source} ${s.module} ${s.condition}`.toLowerCase().includes(word)))
      .sort((a, b) => getRank(a) - getRank(b));
    const isOpen = (s) => openKeys.has(getStreamKey(s));
    const renderPath = (s) =>
      h("button", { type: "button", class: "toggle", "aria-expanded": isOpen(s), onClick: () => toggle(getStreamKey(s)) }, s.path);
    const columns = [
      ["Stream", renderPath, "name"],
      ["Condition", (s) => h(Badge, { tone: conditionTones[s.condition] }, s.condition)],
      ["Last value", formatLastValue, "value"],
      ["Age", (s) => (s.latest_time ? formatDuration(nowMs - s.latest_time) : ""), "number"],
      ["Written", (s) => formatCount(s.written), "number"],
      ["Rejected", (s) => (s.rejected ? formatCount(s.rejected) : ""), "number"],
      ["Source", (s) => `${s.source} · ${s.module} · ${s.topic}`, "dim wide"],
    ];
    function renderDetail(s) {
      const url = `preview?${new URLSearchParams({ job_id: jobId, path: s.path, module: s.module })}`;
      return isOpen(s) && h(Remote, { url, intervalMs: previewIntervalMs, render: (preview) => h(Preview, { preview, gaps: s.gaps }) });
    }
    const rows = matching.slice(0, rowCount);
    return [
      h(Table, { columns, rows, getKey: getStreamKey, getTone: (s) => conditionTones[s.condition], renderDetail }),
      h(ShowMore, { shownCount: rows.length, totalCount: matching.length, onClick: () => this.setState({ rowCount: 5 * rowCount }) }),
    ];
  }
}

function StateBadge({ job, isStale }) {
  if (isStale) return h(Badge, { tone: "unknown" }, `unknown, last ${job.state}`);
  if (job.topics.some((topic) => topic.kafka_error)) return h(Badge, { tone: "bad" }, "Kafka unreachable");
  return h(Badge, { tone: job.state === "writing" ? "good" : "info" }, job.state);
}

export function JobCard({ job, writer, nowMs, view }) {
  const isStale = writer.isStale;
  const streams = job.streams.map((stream, index) => ({ ...stream, condition: isStale ? "unknown" : job.conditions[index] }));
  const counts = Object.fromEntries(Map.groupBy(streams, (s) => s.condition).entries().map(([name, all]) => [name, all.length]));
  const facts = [
    `job ${job.job_id}`,
    `on ${writer.service_id}`,
    `${formatTime(job.start_time)} until ${job.stop_time === null ? "stopped" : formatTime(job.stop_time)}`,
    formatBytes(job.size_bytes),
  ];
  const kafkaError = job.topics.find((topic) => topic.kafka_error)?.kafka_error;
  return h("article", { class: "card" },
    h("div", { class: "summary" }, h("h3", null, job.file_name), h(StateBadge, { job, isStale }), facts.map((fact) => h("span", { class: "dim" }, fact))),
    kafkaError && h("p", { class: "error" }, kafkaError),
    h(Warnings, { warnings: job.warnings, open: true }),
    job.shards && h("details", { open: true, class: "shards" }, h("summary", null, "Shards"), h(Shards, { shards: job.shards, isStale })),
    h("details", { open: true },
      h("summary", null, "Streams", h(ConditionCounts, { counts })),
      h(Streams, { jobId: job.job_id, streams, nowMs, view })),
    h("details", { open: true, class: "topics" }, h("summary", null, "Topics"), h(Topics, { topics: job.topics, isStale })));
}
