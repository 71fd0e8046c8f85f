// The finished runs, each of which opens to its whole report.

import { formatBytes, formatCount, formatTime } from "./format.js";
import { h } from "./third_party/preact.js";
import { Badge, Remote, Table, Warnings } from "./widgets.js";

const streamColumns = [
  ["Stream", (s) => s.path, "name"],
  ["Module", (s) => s.module, "dim"],
  ...[["Written", "written"], ["Outside window", "outside_window"], ["Repeats", "repeats"], ["Misdated", "misdated"], ["Rejected", "rejected"]]
    .map(([heading, key]) => [heading, (s) => formatCount(s[key] ?? 0), "number"]),
  ["Gaps", (s) => formatCount(s.gaps?.length ?? 0), "number"],
];

function Report({ report, url }) {
  const window = `${formatTime(report.start_time)} until ${report.stop_time === null ? "stopped" : formatTime(report.stop_time)}`;
  const streams = report.streams ?? [];
  return [
    h("p", { class: "dim" }, `${report.path} · job ${report.job_id} · ${report.service_id} · ${window} · `, h("a", { href: url }, "JSON")),
    h(Warnings, { warnings: report.warnings, open: true }),
    h("div", { class: "scroll" }, h(Table, { columns: streamColumns, rows: streams, getKey: (s) => `${s.path} ${s.module}` })),
  ];
}

function ResultBadge({ run }) {
  if (run.superseded) return h(Badge, { tone: "warn" }, "superseded");
  return run.ok ? h(Badge, { tone: "good" }, "written") : h(Badge, { tone: "bad" }, "failed");
}

export function History({ runs, view: { openKeys, toggle } }) {
  const getURL = (run) => `report?${new URLSearchParams({ id: run.id })}`;
  const isOpen = (run) => openKeys.has(getURL(run));
  const renderName = (run) =>
    h("button", { type: "button", class: "toggle", "aria-expanded": isOpen(run), onClick: () => toggle(getURL(run)) }, run.file_name);
  const warningCount = (run) => run.warnings.length > 0 && h(Badge, { tone: "warn" }, `${run.warnings.length} warning${run.warnings.length > 1 ? "s" : ""}`);
  const columns = [
    ["File", renderName, "name"],
    ["Result", (run) => [h(ResultBadge, { run }), run.revision > 1 && h(Badge, { tone: "info" }, `revision ${run.revision}`)]],
    ["Ended", (run) => formatTime(run.time), "number"],
    ["Size", (run) => formatBytes(run.size_bytes), "number"],
    ["Notes", (run) => (run.message || run.warnings.length ? [run.message, warningCount(run)] : ""), "wide"],
  ];
  const renderDetail = (run) => isOpen(run) && h(Remote, { url: getURL(run), render: (report) => h(Report, { report, url: getURL(run) }) });
  return h(Table, { columns, rows: runs, getKey: getURL, getTone: (run) => (run.ok ? "" : "bad"), renderDetail });
}
