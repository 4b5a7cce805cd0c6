// Bundles page.jsx with Grafana's libraries, into bundle/.
const { cpSync, existsSync } = require("node:fs");
const { build } = require("esbuild");

const resolution = {
  name: "resolution",
  setup(bundler) {
    // @grafana/prometheus pins older copies, whose registries would be apart from ours.
    bundler.onResolve({ filter: /^@grafana\/(data|ui|runtime|prometheus)$/ }, ({ path }) => ({
      path: require.resolve(path),
    }));
    bundler.onResolve({ filter: /^@grafana\/schema\/dist\/.*gen$/ }, ({ path }) => ({
      path: [".js", ".mjs"].map((end) => `${__dirname}/node_modules/${path}${end}`).find(existsSync),
    }));
    // Query editors and routing are never drawn.
    bundler.onResolve({ filter: /^(monaco-editor|react-router-dom(-v5-compat)?|\.\/language)$/ }, ({ path, importer }) =>
      path !== "./language" || importer.includes("@grafana") ? { path, namespace: "unused" } : null,
    );
    bundler.onLoad({ filter: /./, namespace: "unused" }, () => ({ contents: "module.exports = {}" }));
  },
};

cpSync(`${__dirname}/node_modules/@grafana/ui/dist/public`, `${__dirname}/bundle/public`, { recursive: true });
for (const [weight, name] of Object.entries({ 400: "Regular", 500: "Medium" })) {
  const font = `${__dirname}/node_modules/@fontsource/inter/files/inter-latin-${weight}-normal.woff2`;
  cpSync(font, `${__dirname}/bundle/public/fonts/inter/Inter-${name}.woff2`);
}
cpSync(`${__dirname}/index.html`, `${__dirname}/bundle/index.html`);
build({
  entryPoints: [`${__dirname}/page.jsx`],
  outdir: `${__dirname}/bundle`,
  bundle: true,
  define: { "process.env.NODE_ENV": '"production"', global: "window" },
  loader: { ".svg": "empty", ".png": "empty", ".ttf": "empty" },
  logLevel: "error",
  plugins: [resolution],
}).catch(() => process.exit(1));
