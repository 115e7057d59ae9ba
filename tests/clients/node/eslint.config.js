import js from "@eslint/js";

// The type checker knows the globals.
export default [js.configs.recommended, { rules: { eqeqeq: "error", "no-undef": "off", "prefer-const": "error" } }];
