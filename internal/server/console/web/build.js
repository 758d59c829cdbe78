// Builds ../dist, which Go embeds. With --check it writes nothing, and fails unless ../dist is what it would write.

import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { build } from "esbuild";

const dist = "../dist";

const bundle = await build({
  entryPoints: { console: "src/console.tsx", hold: "src/hold.tsx", style: "src/styles/index.css" },
  outdir: join(dist, "assets"),
  assetNames: "[name]",
  loader: { ".woff2": "file", ".svg": "dataurl" },
  banner: { js: "/*! Generated from ../../web. The licences of the libraries in it are in licenses.txt. */" },
  target: ["chrome123", "firefox124", "safari17.5"],
  bundle: true,
  minify: true,
  lineLimit: 500,
  metafile: true,
  write: false,
});

/** Returns the licence of each package that has a part in the bundle. */
function licenses() {
  const inputs = Object.keys(bundle.metafile.inputs);
  const folders = new Set(inputs.flatMap((input) => input.match(/^node_modules\/(?:@[^/]+\/)?[^/]+/) ?? []));
  const notices = [...folders].sort().map((folder) => {
    const { name, version } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
    const file = readdirSync(folder).find((entry) => /^licen[cs]e/i.test(entry));
    return `=== ${name} ${version}\n\n${readFileSync(join(folder, file), "utf8").replaceAll("\r", "").trim()}\n`;
  });
  return notices.join("\n");
}

function readTree(folder) {
  const entries = existsSync(folder) ? readdirSync(folder, { recursive: true, withFileTypes: true }) : [];
  const paths = entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
  return new Map(paths.map((path) => [relative(folder, path), readFileSync(path)]));
}

const built = new Map([
  ...readTree("static"),
  ...bundle.outputFiles.map((file) => [relative(dist, file.path), Buffer.from(file.contents)]),
  ["assets/licenses.txt", Buffer.from(licenses())],
]);

if (process.argv.includes("--check")) {
  const committed = readTree(dist);
  const names = new Set([...built.keys(), ...committed.keys()]);
  const stale = [...names].filter((name) => !built.has(name) || !committed.get(name)?.equals(built.get(name)));
  if (stale.length > 0) {
    console.error(`dist/ is not what the source builds (${stale.join(", ")}): run "npm run build", and commit it`);
    process.exit(1);
  }
} else {
  rmSync(dist, { recursive: true, force: true });
  for (const [name, content] of built) {
    mkdirSync(dirname(join(dist, name)), { recursive: true });
    writeFileSync(join(dist, name), content);
  }
}
