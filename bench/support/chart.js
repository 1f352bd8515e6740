import { percent, whole } from "./report.js";

const MARGIN = 16;
const LABEL_WIDTH = 250;
const PANEL_WIDTH = 240;
const BAR_WIDTH = 160;
const TOP = 116;
const ROW_HEIGHT = 28;
const NOTE_HEIGHT = 18;
const COLORS = { ink: "#1f2328", faint: "#59636e", track: "#eef1f4", ours: "#7cb8ff", peer: "#c3cad2", bad: "#cf222e" };

function text(x, y, content, { color = COLORS.ink, isBold = false, anchor = "start" } = {}) {
  const weight = isBold ? "bold" : "normal";
  return `<text x="${x}" y="${y}" fill="${color}" font-weight="${weight}" text-anchor="${anchor}">${content}</text>`;
}

const bar = (x, y, share, color) =>
  `<rect x="${x}" y="${y - 14}" width="${(Math.min(share, 1) * BAR_WIDTH).toFixed(1)}" height="20" fill="${color}" />`;

const rowY = (row) => TOP + row * ROW_HEIGHT;

function drawPanel(x, upstream, results) {
  const countX = x + BAR_WIDTH + 44;
  return [
    text(x, TOP - 42, upstream, { isBold: true }),
    text(x, TOP - 22, "quota used", { color: COLORS.faint }),
    text(countX, TOP - 22, "429s", { color: COLORS.faint, anchor: "end" }),
    ...results.flatMap(({ used, refused }, row) => [
      bar(x, rowY(row), 1, COLORS.track),
      bar(x, rowY(row), used, row === 0 ? COLORS.ours : COLORS.peer),
      text(x + 6, rowY(row), percent(used)),
      text(countX, rowY(row), whole(refused), {
        anchor: "end",
        ...(refused > 0 && { color: COLORS.bad, isBold: true }),
      }),
    ]),
  ];
}

/** One panel per upstream and one row per limiter, the first being ours, with `notes` below. Bars run from 0 to 100%. */
export function drawChart({ title, subtitle, notes }, limiters, upstreams, resultOf) {
  const width = LABEL_WIDTH + upstreams.length * PANEL_WIDTH;
  const noteY = (line) => rowY(limiters.length) + 4 + line * NOTE_HEIGHT;
  const height = noteY(notes.length);
  const parts = [
    `<title>${title}</title>`,
    `<rect width="${width}" height="${height}" fill="#ffffff" />`,
    text(MARGIN, 24, title, { isBold: true }),
    text(MARGIN, 42, subtitle, { color: COLORS.faint }),
    ...limiters.map((limiter, row) => text(MARGIN, rowY(row), limiter, { isBold: row === 0 })),
    ...upstreams.flatMap((upstream, column) => {
      const results = limiters.map((limiter) => resultOf(limiter, upstream));
      return drawPanel(LABEL_WIDTH + column * PANEL_WIDTH, upstream, results);
    }),
    ...notes.map((note, line) => text(MARGIN, noteY(line), note, { color: COLORS.faint })),
  ];
  const attributes = `viewBox="0 0 ${width} ${height}" font-family="Helvetica, Arial, sans-serif" font-size="12"`;
  return `<svg xmlns="http://www.w3.org/2000/svg" ${attributes}>\n  ${parts.join("\n  ")}\n</svg>\n`;
}
