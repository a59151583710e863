import typescript from "typescript-eslint";

export default typescript.config({ ignores: ["dist", "src/api.ts"] }, ...typescript.configs.strict);
