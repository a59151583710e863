// Generates the types of the console and of the TypeScript client from the OpenAPI document of a running node.
// `.ci/generate` runs this. With `--check`, it writes nothing, and fails if a file is out of date.

import { readFileSync, writeFileSync } from "node:fs";

import openapiTypeScript, { astToString } from "openapi-typescript";

import { TestNode } from "./harness/node.js";

const OUTPUTS = ["src/lib/console/api.d.ts", "clients/typescript/src/api.ts"];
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

// Only the schemas are needed, and not the paths.
const { openapi, info, components } = await fetchDocument();
const types = await openapiTypeScript(
  { openapi, info, components: { schemas: components.schemas } },
  { rootTypes: true, rootTypesNoSchemaPrefix: true, defaultNonNullable: false },
);
const text = HEADER + astToString(types);

for (const path of OUTPUTS) {
  const file = new URL(`../../${path}`, import.meta.url);
  if (!process.argv.includes("--check")) {
    writeFileSync(file, text);
  } else if (readFileSync(file, "utf8") !== text) {
    console.error(`${path} is out of date: run .ci/generate`);
    process.exitCode = 1;
  }
}
