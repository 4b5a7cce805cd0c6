// A dashboard's variables and queries. Grafana's libraries interpolate, transform and format; what its server
// does, turning Prometheus' answers into frames, is written here.
import * as data from "@grafana/data";
import { PrometheusDatasource, transformV2 } from "@grafana/prometheus";
import * as scenes from "@grafana/scenes";
import { lastValueFrom } from "rxjs";

const transformers = new Map(Object.values(data.standardTransformers).map((each) => [each.id, each]));
data.standardTransformersRegistry.setInit(() =>
  [...transformers].map(([id, transformation]) => ({ id, name: id, transformation })),
);

// Grafana keeps this registry in its application, not in a library.
function fieldOptions({ defaults, overrides }) {
  const custom = Object.keys(defaults.custom ?? {}).map((key) => `custom.${key}`);
  const ids = [...Object.keys(defaults), ...custom, ...overrides.flatMap((o) => o.properties.map((p) => p.id))];
  return new data.FieldConfigOptionsRegistry(() =>
    [...new Set(ids)]
      .filter((id) => id !== "custom")
      .map((id) => ({
        id,
        name: id,
        path: id.replace("custom.", ""),
        isCustom: id.startsWith("custom."),
        process: (value) => value,
        shouldApply: (field) => !["min", "max", "decimals"].includes(id) || field.type === "number",
      })),
  );
}

function frameOf(target, { metric, value, values = [value] }) {
  const legend = target.legendFormat?.replace(/\{\{(\w+)\}\}/g, (_, label) => metric[label] ?? "");
  return {
    refId: target.refId,
    length: values.length,
    meta: {
      type: target.instant ? "numeric-multi" : "timeseries-multi",
      custom: { resultType: target.instant ? "vector" : "matrix" },
    },
    fields: [
      { name: "Time", type: "time", config: { interval: target.interval }, values: values.map(([t]) => t * 1000) },
      {
        name: metric.__name__ ?? "Value",
        type: "number",
        labels: metric,
        config: legend ? { displayNameFromDS: legend } : {},
        values: values.map(([, text]) => Number(text)),
      },
    ],
  };
}

export class Queries {
  constructor({ board, prometheus, instance, end, seconds }, theme) {
    Object.assign(this, { board, prometheus, end, seconds, theme, step: Math.ceil(seconds / 240) });
    const chosen = { datasource: "prometheus", instance };
    const variables = board.templating.list.map(({ name, multi, allValue, current }) => {
      const value = chosen[name] ?? current.value;
      return new scenes.TestVariable({ name, value, text: value, isMulti: multi, includeAll: multi, allValue });
    });
    this.scene = new scenes.EmbeddedScene({
      $timeRange: new scenes.SceneTimeRange({ from: "now-1h", to: "now" }),
      $variables: new scenes.SceneVariableSet({ variables }),
      body: new scenes.SceneCanvasText({ text: "" }),
    });
    const [from, to] = [end - seconds, end].map((time) => data.dateTime(time * 1000));
    this.timeRange = { from, to, raw: { from, to } };
  }

  interpolate = (text, scoped, format) => scenes.sceneGraph.interpolate(this.scene, text, scoped, format);

  async ask(expr, scoped, instant) {
    const timed = expr
      .replaceAll("$__range", `${this.seconds}s`)
      .replaceAll("$__rate_interval", `${Math.max(15, 4 * this.step)}s`);
    const query = this.interpolate(timed, scoped, PrometheusDatasource.prototype.interpolateQueryExpr);
    const times = instant ? { time: this.end } : { start: this.end - this.seconds, end: this.end, step: this.step };
    const url = `${this.prometheus}/api/v1/${instant ? "query" : "query_range"}`;
    const answer = await (await fetch(url, { method: "POST", body: new URLSearchParams({ query, ...times }) })).json();
    if (answer.error) throw new Error(`${answer.error} in ${query}`);
    return answer.data.result;
  }

  // The scoped variables of each copy of a panel.
  async copies({ repeat }) {
    if (!repeat) return [{}];
    const { query, regex } = this.board.templating.list.find(({ name }) => name === repeat);
    const found = await this.ask(query.match(/^query_result\((.*)\)$/)[1], {}, true);
    return found
      .map(({ metric }) => Object.entries(metric).map(([name, value]) => `${name}="${value}"`))
      .map((labels) => ({ ...data.stringToJsRegex(regex).exec(`{${labels.join(", ")}} 1 0`).groups }))
      .sort((one, other) => one.text.localeCompare(other.text))
      .map((option) => ({ [repeat]: option }));
  }

  async frames(panel, scoped, pluginDefaults) {
    const answers = [];
    for (const target of panel.targets) {
      const found = await this.ask(target.expr, scoped, target.instant);
      answers.push(...found.map((series) => frameOf({ ...target, interval: this.step * 1000 }, series)));
    }
    const { data: shaped } = transformV2({ data: answers }, { targets: panel.targets, app: "dashboard" }, {});
    const context = { interpolate: this.interpolate };
    const { defaults, overrides } = panel.fieldConfig;
    const custom = { ...pluginDefaults.custom, ...defaults.custom };
    const fieldConfig = { defaults: { ...pluginDefaults, ...defaults, custom }, overrides };
    return data.applyFieldOverrides({
      data: await lastValueFrom(data.transformDataFrame(panel.transformations ?? [], shaped, context)),
      fieldConfig,
      fieldConfigRegistry: fieldOptions(fieldConfig),
      replaceVariables: this.interpolate,
      theme: this.theme,
      timeZone: "utc",
    });
  }
}
