import js from '@eslint/js';
import globals from 'globals';
import typescript from 'typescript-eslint';

// Paths are from the repository's root, where scripts/lint.sh runs this.
export default typescript.config(
  { ignores: ['sdk/typescript/dist/'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  // The scenario runner has types only once the package is installed, and its test compiles it then.
  { files: ['e2e/**/*.ts'], extends: [typescript.configs.strict] },
  {
    files: ['sdk/typescript/src/**/*.ts'],
    extends: [typescript.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
  },
);
