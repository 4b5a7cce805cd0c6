// Lays a dashboard out on Grafana's grid, and draws its panels with Grafana's own components.
import { createTheme, getFieldDisplayValues, ThemeContext } from "@grafana/data";
import { BigValue, GlobalStyles, PanelChrome, Table, TimeSeries } from "@grafana/ui";
import React from "react";
import { flushSync } from "react-dom";
import { createRoot } from "react-dom/client";

import { Queries } from "./data.js";

const [COLUMNS, ROW_HEIGHT, GAP, PADDING] = [24, 30, 8, 16];
const theme = createTheme();
const root = createRoot(document.getElementById("dashboard"));
window.__grafana_public_path__ = "public/";

function Themed({ children }) {
  return (
    <ThemeContext.Provider value={theme}>
      <GlobalStyles />
      {children}
    </ThemeContext.Provider>
  );
}

function Words({ children }) {
  const style = { height: "100%", display: "grid", placeItems: "center", color: theme.colors.text.secondary };
  return <div style={{ ...style, fontSize: 18, textAlign: "center" }}>{children}</div>;
}

const KINDS = {
  stat: {
    defaults: { color: { mode: "thresholds" } },
    draw({ panel: { options, fieldConfig }, frames, queries }, size) {
      const { reduceOptions, textMode, colorMode, text } = options;
      const replaceVariables = queries.interpolate;
      const [{ display }] = getFieldDisplayValues({ data: frames, reduceOptions, fieldConfig, replaceVariables, theme });
      const value = { ...display, title: textMode === "name" ? display.title : undefined };
      return <BigValue {...{ value, theme, textMode, colorMode, text, ...size }} graphMode="none" />;
    },
  },
  table: {
    defaults: { color: { mode: "thresholds" } },
    padding: "none",
    draw: ({ panel, frames: [frame] }, size) =>
      frame?.length ? <Table data={frame} cellHeight={panel.options.cellHeight} {...size} /> : null,
  },
  timeseries: {
    defaults: { color: { mode: "palette-classic" }, custom: { drawStyle: "line", lineWidth: 1, pointSize: 5 } },
    draw({ panel: { options }, frames, queries: { timeRange } }, size) {
      const legend = { placement: "bottom", calcs: [], ...options.legend };
      return frames.length ? <TimeSeries {...{ frames, timeRange, legend, options, ...size }} timeZone="utc" /> : null;
    },
  },
  heatmap: { defaults: {}, draw: () => <Words>Grafana publishes no library that draws a heatmap</Words> },
};

// Repeated panels fill rows of their own, and push what follows down. Collapsed rows are opened.
async function layOut(queries) {
  const placed = [];
  let shift = 0;
  for (const panel of queries.board.panels.flatMap((top) => [top, ...(top.panels ?? [])])) {
    const { x, y, w, h } = panel.gridPos;
    const copies = await queries.copies(panel);
    const across = Math.min(copies.length, panel.maxPerRow ?? 1);
    for (const [index, scoped] of copies.entries()) {
      const kind = KINDS[panel.type];
      placed.push({
        panel,
        queries,
        title: queries.interpolate(panel.title, scoped),
        frames: kind && (await queries.frames(panel, scoped, kind.defaults)),
        cell: { x: x + ((index % across) * w) / across, y: y + shift + Math.floor(index / across) * h, w: w / across, h },
      });
    }
    shift += (Math.ceil(copies.length / (across || 1)) - 1) * h;
  }
  return placed;
}

function Placed({ item, pageWidth }) {
  const { panel, title, cell } = item;
  const column = (pageWidth - 2 * PADDING + GAP) / COLUMNS;
  const size = { width: cell.w * column - GAP, height: cell.h * (ROW_HEIGHT + GAP) - GAP };
  const corner = { left: PADDING + cell.x * column, top: PADDING + cell.y * (ROW_HEIGHT + GAP) };
  const kind = KINDS[panel.type];
  return (
    <div data-title={title} data-type={panel.type} style={{ position: "absolute", ...corner, ...size }}>
      {kind ? (
        <PanelChrome title={title} description={panel.description} padding={kind.padding} {...size}>
          {(width, height) => kind.draw(item, { width, height }) ?? <Words>{panel.fieldConfig.defaults.noValue}</Words>}
        </PanelChrome>
      ) : (
        <h5 style={{ paddingTop: 6 }}>{title}</h5>
      )}
    </div>
  );
}

// Returns the page's height, and the first row's links of each table.
window.draw = async (request) => {
  flushSync(() => root.render(<Themed />));
  await Promise.all(["400", "500"].map((weight) => document.fonts.load(`${weight} 14px Inter`)));
  const placed = await layOut(new Queries(request, theme));
  const height = 2 * PADDING + Math.max(...placed.map(({ cell }) => cell.y + cell.h)) * (ROW_HEIGHT + GAP);
  flushSync(() =>
    root.render(
      <Themed>
        <div key={request.board.uid + request.width} style={{ position: "relative", height }}>
          {placed.map((item, index) => (
            <Placed key={index} item={item} pageWidth={request.width} />
          ))}
        </div>
      </Themed>,
    ),
  );
  const fields = placed.flatMap(({ panel, frames }) => (panel.type === "table" && frames[0]?.fields) || []);
  return { height, links: fields.flatMap((f) => f.getLinks({ valueRowIndex: 0 })).map(({ href }) => href) };
};

// Each text that is cut, and each table that scrolls sideways.
window.findCuts = () =>
  [...document.querySelectorAll("[data-title]")].flatMap((panel) => {
    const edge = panel.getBoundingClientRect().right;
    const texts = [...panel.querySelectorAll('h2, [role="cell"], [role="cell"] *, [role="columnheader"] div')];
    const isCut = (each) => each.scrollWidth > each.clientWidth + 1 || each.getBoundingClientRect().right > edge + 1;
    const cut = texts.filter((each) => each.textContent && each.clientWidth && isCut(each));
    return [...new Set(cut.map((each) => `${panel.dataset.title}: ${each.textContent}`))];
  });
