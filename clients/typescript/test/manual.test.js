// Installs the packed package outside the checkout, and compiles and runs each example of the manual there.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { copyFileSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import { setUp } from "./harness.js";

const PACKAGE = fileURLToPath(new URL("..", import.meta.url));
const MANUAL = readFileSync(join(PACKAGE, "../../docs/typescript.md"), "utf8");
const EXAMPLES = Array.from(MANUAL.matchAll(/```ts\n(.*?)```/gs), ([, code]) => code);
const MODEL_TYPES = `
export const aiModel: import("ai").LanguageModel;
export const agentsModel: import("@openai/agents").Model;
`;

async function install(folder) {
  const run = (program, ...args) =>
    promisify(execFile)(program, args, { cwd: folder }).catch((error) => assert.fail(error.stdout + error.stderr));
  const { devDependencies } = JSON.parse(readFileSync(join(PACKAGE, "package.json"), "utf8"));
  const others = ["ai", "@openai/agents", "zod", "@types/node"].map((name) => `${name}@${devDependencies[name]}`);

  // The other tests are reading the package's build, so it is packed as it is.
  const packed = await run("npm", "pack", "--silent", "--ignore-scripts", PACKAGE);
  writeFileSync(join(folder, "package.json"), '{"type": "module"}');
  await run("npm", "install", "--ignore-scripts", "--no-audit", "--prefer-offline", packed.stdout.trim(), ...others);

  copyFileSync(join(PACKAGE, "test/scripted-models.js"), join(folder, "models.js"));
  writeFileSync(join(folder, "models.d.ts"), MODEL_TYPES);
  const files = EXAMPLES.map((code, index) => {
    const model = code.includes('from "ai"') ? "aiModel" : code.includes("@openai/agents") && "agentsModel";
    writeFileSync(
      join(folder, `${index}.ts`),
      (model ? `import { ${model} as model } from "./models.js";\n` : "") + code,
    );
    return `${index}.ts`;
  });
  const options = ["--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2022"];
  await run(join(PACKAGE, "node_modules/.bin/tsc"), ...options, ...files);
}

test("each example of the manual refunds once it is approved", async (t) => {
  const folder = mkdtempSync(join(tmpdir(), "countersign-"));
  t.after(() => rmSync(folder, { recursive: true }));
  await install(folder);
  assert.equal(EXAMPLES.length, 5);

  for (const [index, code] of EXAMPLES.entries()) {
    await t.test(`example ${index + 1}`, async (t) => {
      const { node, url, agentOptions, decide } = await setUp(t);
      const { api_key, secret } = node.admin.credential;
      const isBackEnd = code.includes("AdminClient");
      const env = {
        HOME: node.home,
        OPENAI_AGENTS_DISABLE_TRACING: "1",
        COUNTERSIGN_URL: url,
        ...(isBackEnd
          ? { COUNTERSIGN_API_KEY: api_key, COUNTERSIGN_SECRET: secret }
          : { COUNTERSIGN_API_KEY: agentOptions.apiKey }),
      };

      const example = promisify(execFile)(process.execPath, [`${index}.js`], { cwd: folder, env, signal: t.signal });
      const [{ stdout }] = await Promise.all([example, isBackEnd || decide("approve")]);

      assert.match(stdout, /refunded 4200/);
    });
  }
});
