// Builds the one committed bundle. With --check, fails if the committed one is stale.
import { readFileSync, writeFileSync } from "node:fs";
import { build, transform } from "esbuild";

const target = new URL("../profmagic/_views/static/viewer.js", import.meta.url);

const cssAsText = {
  name: "css-as-text",
  setup(builder) {
    builder.onLoad({ filter: /\.css$/ }, async ({ path }) => {
      const { code } = await transform(readFileSync(path), { loader: "css", minify: true });
      return { contents: code.trim(), loader: "text" };
    });
  },
};

const { outputFiles } = await build({
  entryPoints: ["src/index.ts"],
  bundle: true,
  minify: true,
  format: "iife",
  globalName: "profmagicViewer",
  target: "es2022",
  plugins: [cssAsText],
  write: false,
});
const bundle = outputFiles[0].text;

if (/<\/script|<!--/i.test(bundle)) throw new Error("The bundle would break out of its <script>.");
if (!process.argv.includes("--check")) writeFileSync(target, bundle);
else if (readFileSync(target, "utf8") !== bundle) {
  throw new Error("The committed bundle is stale. Run `npm run build` in frontend/.");
}
