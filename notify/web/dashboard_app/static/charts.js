// Draws the overview's charts from the series that the page carries.
const COLOURS = ["#4c6ef5", "#12a678", "#e8890c", "#c04bd8", "#15aabf", "#e64980", "#868e96"];
const HEIGHT = 150;
const plots = new Map();
const dark = matchMedia("(prefers-color-scheme: dark)");
const compact = new Intl.NumberFormat(undefined, { notation: "compact", maximumFractionDigits: 1 });

const duration = (seconds) =>
  seconds < 1 ? `${+(seconds * 1000).toFixed(1)} ms` : seconds < 120 ? `${+seconds.toFixed(1)} s` : `${+(seconds / 60).toFixed(1)} min`;

function options(box, { names, times }) {
  const isTime = ["wait", "run"].includes(box.dataset.chart);
  const format = isTime ? duration : compact.format;
  const style = getComputedStyle(document.documentElement);
  const axis = { stroke: style.getPropertyValue("--muted"), ticks: { show: false }, font: "12px system-ui, sans-serif" };
  const parts = times.at(-1) - times[0] > 2 * 86400 ? { weekday: "short" } : { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  const label = new Intl.DateTimeFormat(undefined, parts);
  return {
    width: box.clientWidth,
    height: HEIGHT,
    cursor: { y: false, drag: { x: false }, sync: { key: "overview" } },
    scales: { y: { range: (_, __, most) => [0, Math.max(most * 1.1, isTime ? 0.002 : 2)] } },
    axes: [
      { ...axis, size: 26, space: parts.weekday ? box.clientWidth / 9 : 64, grid: { show: false }, values: (_, ticks) => ticks.map((at) => label.format(at * 1000)) },
      {
        ...axis,
        size: 56,
        grid: { stroke: style.getPropertyValue("--line"), width: 1 },
        values: (_, ticks) => ticks.map((value) => (isTime || Number.isInteger(value) ? format(value) : "")),
      },
    ],
    series: [
      { label: "", value: (_, at) => (at ? new Date(at * 1000).toLocaleString(undefined, { ...parts, hour: "2-digit", minute: "2-digit" }) : "") },
      ...names.map((name, place) => ({
        label: name,
        stroke: COLOURS[place],
        width: 1.75,
        // A count whose period is not over would read as a drop, so it stands apart from the line.
        ...(!isTime && { gaps: (plot) => [plot.data[0].slice(-2).map((at) => Math.round(plot.valToPos(at, "x", true)))] }),
        // A lone value between gaps has no line, so it gets a point.
        points: { show: false, size: 4, fill: COLOURS[place], filter: (plot, series) => (isTime ? lonely(plot.data[series]) : [times.length - 1]) },
        value: (_, value) => (value == null ? "" : format(value)),
      })),
    ],
  };
}

function lonely(values) {
  return [...values.keys()].filter((place) => values[place] != null && values[place - 1] == null && values[place + 1] == null);
}

function draw() {
  const series = JSON.parse(document.querySelector("[data-series]").dataset.series);
  for (const box of document.querySelectorAll("[data-chart]")) {
    const data = [series.times, ...series[box.dataset.chart]];
    const look = JSON.stringify([series.names, box.clientWidth, dark.matches]);
    const known = plots.get(box);
    if (known?.look === look) {
      known.plot.setData(data);
    } else {
      known?.plot.destroy();
      plots.set(box, { look, plot: new uPlot(options(box, series), data, box) });
    }
  }
}

for (const event of ["updated", "resize"]) addEventListener(event, draw);
dark.addEventListener("change", draw);
draw();
