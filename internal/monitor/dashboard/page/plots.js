// Line plots, drawn by uPlot, and images.

import { formatRate, formatTime } from "./format.js";
import { Component, createRef, h } from "./third_party/preact.js";

const getColor = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const timeLabels = (_, seconds) => seconds.map((s) => new Date(s * 1000).toLocaleTimeString("sv"));
const compactFormat = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 6 });
const formatTick = (value) => (value && Math.abs(value) < 1e-3 ? value.toExponential(2) : compactFormat.format(value));
const minZeroBasedRange = 2; // a smaller one has ticks between whole counts
const minTimeRangeSeconds = 10;
const getTimeRange = ({ data: [times] }) => [Math.min(times[0], times.at(-1) - minTimeRangeSeconds), times.at(-1)];

// Props: x (ms since 1970 if isTime) and y, with null for unknown; gaps to shade; height; formatValue; isZeroBased.
export class LinePlot extends Component {
  container = createRef();

  componentDidMount() {
    const { isTime, isZeroBased, formatValue = formatTick } = this.props;
    const axis = { stroke: () => getColor("dim"), grid: { stroke: () => getColor("line"), width: 1 }, ticks: { show: false } };
    const options = {
      ...this.getSize(),
      legend: { show: false },
      cursor: { show: false },
      scales: { x: isTime ? { range: getTimeRange } : { time: false }, y: isZeroBased ? { range: (_, __, max) => [0, Math.max(max, minZeroBasedRange)] } : {} },
      axes: [
        { ...axis, size: 26, space: 80, ...(isTime && { values: timeLabels }) },
        { ...axis, size: 72, space: 22, values: (_, values) => values.map((value) => formatValue(value)) },
      ],
      series: [{}, { stroke: () => getColor("info"), width: 1.5, fill: isZeroBased ? () => `${getColor("info")}22` : undefined }],
      hooks: { drawClear: [(plot) => this.shadeGaps(plot)] },
    };
    this.plot = new uPlot(options, this.getData(), this.container.current);
    this.observer = new ResizeObserver(() => this.plot.setSize(this.getSize()));
    this.observer.observe(this.container.current);
  }

  componentDidUpdate() {
    this.plot.setData(this.getData());
  }

  componentWillUnmount() {
    this.observer.disconnect();
    this.plot.destroy();
  }

  getSize() {
    return { width: this.container.current.clientWidth, height: this.props.height ?? 170 };
  }

  getData() {
    const { x, y, isTime } = this.props;
    return [isTime ? x.map((ms) => ms / 1000) : (x ?? y.map((_, index) => index)), y];
  }

  shadeGaps(plot) {
    const { left, top, width, height } = plot.bbox;
    const getPosition = (ms) => Math.min(Math.max(plot.valToPos(ms / 1000, "x", true), left), left + width);
    plot.ctx.save();
    plot.ctx.fillStyle = `${getColor("bad")}33`;
    for (const { start, end } of this.props.gaps ?? []) {
      plot.ctx.fillRect(getPosition(start), top, getPosition(end) - getPosition(start), height);
    }
    plot.ctx.restore();
  }

  render({ label }) {
    return h("div", { class: "plot", ref: this.container, role: "img", "aria-label": label });
  }
}

function ImagePlot({ image: { width, height, levels }, label }) {
  function draw(canvas) {
    if (!canvas) return;
    const pixels = new ImageData(width, height);
    for (const [index, character] of [...atob(levels)].entries()) {
      const level = character.charCodeAt(0); // black, red, yellow, white
      pixels.data.set([3 * level, 3 * level - 255, 3 * level - 510, 255], 4 * index);
    }
    canvas.getContext("2d").putImageData(pixels, 0, 0);
  }
  return h("canvas", { class: "image", width, height, ref: draw, role: "img", "aria-label": label });
}

function Picture({ picture: { title, time, times, values, image, text }, gaps, isRate }) {
  const range = image && `${formatRate(image.minimum)} (black) to ${formatRate(image.maximum)} (white)`;
  const caption = [title, range, time && formatTime(time)].filter(Boolean).join(" · ");
  const line = values && h(LinePlot, { label: title, x: times, y: values, isTime: Boolean(times), gaps: times && gaps, isZeroBased: isRate });
  return h("figure", null, h("figcaption", null, caption), image ? h(ImagePlot, { image, label: title }) : (line ?? h("p", null, text)));
}

export function Preview({ preview: { pictures, is_rate }, gaps }) {
  if (pictures.length === 0) return h("p", { class: "dim" }, "No recent sample to show.");
  const figures = pictures.map((picture) => h(Picture, { key: picture.title, picture, gaps, isRate: is_rate }));
  return h("div", { class: "preview" }, figures);
}
