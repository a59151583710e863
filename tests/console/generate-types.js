// Generates the console's types from the OpenAPI document of a running node. `.ci/generate` runs this.
// With `--check`, it writes nothing, and fails if the file is out of date.

import { readFileSync, writeFileSync } from "node:fs";

import openapiTypeScript, { astToString } from "openapi-typescript";

import { TestNode } from "./harness/node.js";

const OUTPUT = new URL("../../src/lib/console/api.d.ts", import.meta.url);
const HEADER =
  "// Generated from the OpenAPI document by `.ci/generate`. Edit the types in `core/src/api`, not this file.\n\n";

async function fetchDocument() {
  let removeNode;
  try {
    const node = await TestNode.start({ after: (cleanUp) => (removeNode = cleanUp) });
    return await (await fetch(`${node.url}/api/v1/openapi.json`)).json();
  } finally {
    await removeNode?.();
  }
}

// The console needs only the schemas, and not the paths.
const { openapi, info, components } = await fetchDocument();
const types = await openapiTypeScript(
  { openapi, info, components: { schemas: components.schemas } },
  { rootTypes: true, rootTypesNoSchemaPrefix: true, defaultNonNullable: false },
);
const text = HEADER + astToString(types);

if (!process.argv.includes("--check")) {
  writeFileSync(OUTPUT, text);
} else if (readFileSync(OUTPUT, "utf8") !== text) {
  console.error("src/lib/console/api.d.ts is out of date: run .ci/generate");
  process.exitCode = 1;
}
