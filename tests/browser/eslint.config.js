import js from "@eslint/js";

const MARKUP = /^(innerHTML|outerHTML|insertAdjacentHTML|setHTMLUnsafe|createContextualFragment|DOMParser|srcdoc)$/;

export default [
  js.configs.recommended,
  {
    rules: {
      eqeqeq: "error",
      "max-len": ["error", 120],
      "no-eval": "error",
      "no-restricted-syntax": ["error", { selector: `Identifier[name=${MARKUP}]`, message: "Text must stay text." }],
      // The type checker knows the globals.
      "no-undef": "off",
      "no-var": "error",
      "prefer-const": "error",
    },
  },
];
