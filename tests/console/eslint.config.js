// The paths are relative to the repository's root, which is where `run` starts ESLint.

import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  {
    rules: {
      eqeqeq: "error",
      "no-var": "error",
      "prefer-const": ["error", { destructuring: "all" }],
      "no-implied-eval": "error",
    },
  },
  { files: ["src/lib/console/**/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["tests/console/**/*.js"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
